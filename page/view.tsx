import type { VNode } from 'preact';
import { Title } from './components/layout.js';
import { Empty, Loaded } from './components/states.js';
import type { Answer } from './data/api.js';
import type { History } from './data/history.js';
import type { Reading } from './data/use-read.js';
import { links } from './links.js';
import type { Route } from './route.js';
import { HandlerView } from './views/handler.js';
import { LetterView } from './views/letter.js';
import { LettersView } from './views/letters.js';
import { OutboxView } from './views/outbox.js';
import { Overview } from './views/overview.js';
import { RetriesView } from './views/retries.js';
import { SchedulesView } from './views/schedules.js';
import { ServicesView } from './views/services.js';
import { TraceView } from './views/trace.js';

interface Props {
  route: Route;
  status: Reading<Answer<'status'>>;
  history: History;
}

/** Chooses the view for an address of `links`. */
export function View({ route: { path, parameters }, status, history }: Props): VNode {
  const [section, service, tab, item] = path;
  if (!section) return <ServicesView after={parameters.after} />;
  if (section === 'trace') return <TraceView parameters={parameters} />;
  if (section !== 'services' || !service) return <NoSuchView />;
  // These views do not wait for the status, so they still work when it cannot be read.
  const handlers = status.data?.status.consumers ?? [];
  if (tab === 'dead-letters' && item) return <LetterView service={service} id={item} handlers={handlers} />;
  if (tab === 'dead-letters') return <LettersView service={service} parameters={parameters} handlers={handlers} />;
  if (tab === 'retries') return <RetriesView service={service} parameters={parameters} handlers={handlers} />;
  return (
    <Loaded reading={status}>
      {({ at, status, redactedKeys }) => {
        const props = { service, status, now: Date.parse(at), history };
        if (!tab) return <Overview {...props} />;
        if (tab === 'handlers' && item) return <HandlerView {...props} consumer={item} redactedKeys={redactedKeys} />;
        if (tab === 'schedules') return <SchedulesView {...props} parameters={parameters} />;
        return tab === 'outbox' ? <OutboxView {...props} /> : <NoSuchView />;
      }}
    </Loaded>
  );
}

function NoSuchView(): VNode {
  return (
    <>
      <Title text="Not found" />
      <Empty>
        There is no view at this address. <a href={links.services()}>Go to the start.</a>
      </Empty>
    </>
  );
}
