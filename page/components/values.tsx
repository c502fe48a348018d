import type { ComponentChildren, VNode } from 'preact';
import type { StoredError } from '../../lib/util/error-text.js';
import { useDashboard } from '../context.js';
import { nameOf, type Tone } from '../data/findings.js';
import type { Handler } from '../data/history.js';
import { duration, moment, number } from '../format.js';
import { links } from '../links.js';

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** A zero is faint, so that the other figures stand out. */
export function Count({ value, href }: { value: number; href?: string }): VNode {
  if (value === 0) return <span class="muted">0</span>;
  return href ? <a href={href}>{number(value)}</a> : <>{number(value)}</>;
}

/** A time as its distance from now. `isAge` leaves out the "ago". */
export function Time({ at, isAge }: { at: string | null | undefined; isAge?: boolean }): VNode {
  const { clockOffset } = useDashboard();
  if (!at) return <span class="muted">–</span>;
  const age = Date.now() + clockOffset - Date.parse(at);
  const relative = Math.abs(age) < 1000 ? 'now' : age > 0 ? `${duration(age)} ago` : `in ${duration(-age)}`;
  return (
    <time dateTime={at} title={moment(at)}>
      {isAge ? duration(age) : relative}
    </time>
  );
}

/** The time of a next attempt. One that has passed waits for a worker, or is running. */
export function Due({ at }: { at: string | null }): VNode {
  const { clockOffset } = useDashboard();
  return at && Date.parse(at) <= Date.now() + clockOffset ? (
    <time dateTime={at} title={moment(at)}>
      is due
    </time>
  ) : (
    <Time at={at} />
  );
}

export function SubjectLink({ subject }: { subject: string }): VNode {
  return (
    <a class="code" href={links.trace(subject)} title="Trace this subject">
      {subject}
    </a>
  );
}

interface HandlerLinkProps {
  service: string;
  consumer: string;
  handlers: readonly Handler[];
}

/** A handler that was removed has no page, and is only named. */
export function HandlerLink({ service, consumer, handlers }: HandlerLinkProps): VNode {
  const handler = handlers.find((each) => each.consumer === consumer);
  if (!handler) return <span class="name">{consumer}</span>;
  return (
    <a class="name" href={links.handler(service, consumer)} title={consumer}>
      {nameOf(handler)}
    </a>
  );
}

export function ErrorText({ error }: { error: Pick<StoredError, 'name' | 'message' | 'causes'> }): VNode {
  const { name, message, causes } = error;
  const cause = causes?.at(-1)?.message;
  return (
    <span class="error-text">
      {name !== 'Error' && name !== message && <strong>{name}: </strong>}
      {message}
      {cause && !message.includes(cause) && <span class="muted"> (caused by: {cause})</span>}
    </span>
  );
}
