import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { Session } from '../lib/dashboard/protocol.js';
import { Header, Tabs } from './components/navigation.js';
import { Failure, Loaded } from './components/states.js';
import { type Dashboard, DashboardContext } from './context.js';
import { useHistory } from './data/history.js';
import { useRead } from './data/use-read.js';
import { useStatus } from './data/use-status.js';
import { links } from './links.js';
import { useRoute } from './route.js';
import { View } from './view.js';

const SESSION_INTERVAL = 15_000;
const STATUS_INTERVAL = 2000;
const NOTICE_TIME = 8000;

export function App(): VNode {
  const session = useRead('session', {}, SESSION_INTERVAL);
  if (session.data) return <Page session={session.data} />;
  return (
    <main>
      <Loaded reading={session}>{() => null}</Loaded>
    </main>
  );
}

function Page({ session }: { session: Session }): VNode {
  const route = useRoute();
  const [section, named] = route.path;
  const only = session.services.length === 1 ? session.services[0] : undefined;
  // The trace is of all services, but keeps the tabs of the one that the reader came from.
  const last = useRef<string | undefined>(undefined);
  const service = (last.current = section === 'services' ? named : section ? (last.current ?? only) : undefined);
  useEffect(() => {
    if (!section && only) location.replace(links.overview(only));
  }, [section, only]);

  const status = useStatus(service, STATUS_INTERVAL);
  const history = useHistory(service, status.data);
  const clockOffset = useClockOffset(status.data?.at);
  const [dialog, show] = useState<ComponentChildren>(null);
  const [notice, notify] = useNotice();
  const main = useFocusOnChange(route.path.join('/'));
  const isStale = status.data && status.error;

  return (
    <DashboardContext.Provider value={{ ...session, clockOffset, show, notify }}>
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <header>
        <Header service={service} subject={section === 'trace' ? route.parameters.subject : undefined} />
        {service && <Tabs service={service} status={status.data?.status} path={route.path} />}
      </header>
      <main ref={main} tabIndex={-1} class={isStale ? 'stale' : undefined}>
        {status.data && status.error && <Failure error={status.error} dataFrom={status.data.at} />}
        <View route={route} status={status} history={history} />
      </main>
      {dialog}
      <div class="notices" role="status">
        {notice && <p class={notice.isFailure ? 'bad' : 'good'}>{notice.text}</p>}
      </div>
    </DashboardContext.Provider>
  );
}

function useClockOffset(serverTime: string | undefined): number {
  const kept = useRef({ serverTime, offset: 0 });
  if (serverTime && serverTime !== kept.current.serverTime) {
    kept.current = { serverTime, offset: Date.parse(serverTime) - Date.now() };
  }
  return kept.current.offset;
}

function useNotice(): [{ text: string; isFailure: boolean } | undefined, Dashboard['notify']] {
  const [notice, setNotice] = useState<{ text: string; isFailure: boolean } | undefined>(undefined);
  useEffect(() => {
    const timer = setTimeout(() => setNotice(undefined), notice?.isFailure ? 3 * NOTICE_TIME : NOTICE_TIME);
    return () => clearTimeout(timer);
  }, [notice]);
  return [notice, (text, isFailure = false) => setNotice({ text, isFailure })];
}

/** Starts a new view at its top, for the eye and for the keyboard, as loading a page would. */
function useFocusOnChange(view: string): { current: HTMLElement | null } {
  const element = useRef<HTMLElement | null>(null);
  const previous = useRef(view);
  useEffect(() => {
    if (previous.current && previous.current !== view) element.current?.focus({ preventScroll: true });
    previous.current = view;
    scrollTo(0, 0);
  }, [view]);
  return element;
}
