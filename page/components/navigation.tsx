import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { useDashboard } from '../context.js';
import type { Status } from '../data/history.js';
import { refreshAll } from '../data/use-read.js';
import { number } from '../format.js';
import { links } from '../links.js';
import { ThemeButton } from './theme.js';
import { Badge } from './values.js';

export function Header({ service, subject }: { service: string | undefined; subject: string | undefined }): VNode {
  const { services, readOnly } = useDashboard();
  return (
    <div class="bar">
      <nav class="place" aria-label="Service">
        <a class="brand" href={links.services()}>
          <svg viewBox="0 0 24 24" aria-hidden="true">
            <rect width="24" height="24" rx="6" />
            <path d="M5 8h9M8 12h11M5 16h9" />
          </svg>
          {services.length > 1 ? 'All services' : 'nest-jetstream'}
        </a>
        {service && <strong>{service}</strong>}
      </nav>
      <TraceBox subject={subject} />
      <div class="actions">
        {readOnly && <Badge tone="plain">Read-only</Badge>}
        <ThemeButton />
      </div>
    </div>
  );
}

function TraceBox({ subject = '' }: { subject: string | undefined }): VNode {
  const input = useRef<HTMLInputElement | null>(null);
  useEffect(() => {
    input.current!.value = subject;
  }, [subject]);
  useEffect(() => {
    const focusOnSlash = (event: KeyboardEvent): void => {
      if (event.key !== '/' || (event.target as Element).closest('input, select, dialog')) return;
      event.preventDefault();
      input.current!.select();
      input.current!.focus();
    };
    addEventListener('keydown', focusOnSlash);
    return () => removeEventListener('keydown', focusOnSlash);
  }, []);
  const search = (event: Event): void => {
    event.preventDefault();
    const href = links.trace(input.current!.value.trim());
    if (href === location.hash) refreshAll();
    location.hash = href;
  };
  return (
    <form role="search" onSubmit={search}>
      <input
        ref={input}
        type="search"
        aria-label="Find a message by its subject"
        aria-keyshortcuts="/"
        placeholder="Find a message: orders.42.>"
        autocapitalize="off"
        spellcheck={false}
      />
      <kbd aria-hidden="true">/</kbd>
    </form>
  );
}

export function Tabs({
  service,
  status,
  path,
}: {
  service: string;
  status: Status | undefined;
  path: readonly string[];
}): VNode {
  const current = path[0] === 'trace' ? 'trace' : (path[2] ?? 'handlers');
  const tabs: [name: string, text: string, href: string, count?: number][] = [
    ['handlers', 'Overview', links.overview(service)],
    ['retries', 'Retries', links.retries(service)],
    ['dead-letters', 'Dead letters', links.letters(service), status?.deadLetters],
    ['schedules', 'Timers and cron', links.schedules(service)],
    ['outbox', 'Outbox and sources', links.outbox(service)],
    ['trace', 'Trace', links.trace()],
  ];
  return (
    <nav class="tabs" aria-label="Views">
      {tabs.map(([name, text, href, count]) => (
        <a key={name} href={href} aria-current={name === current ? 'page' : undefined}>
          {text} {!!count && <Badge tone="warn">{number(count)}</Badge>}
        </a>
      ))}
    </nav>
  );
}
