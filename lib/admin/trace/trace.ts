import { MESSAGE_ID } from '../../broker/headers.js';
import { DELAYED_ID } from '../../broker/timing-headers.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import type { Assembly } from '../../create-engine.js';
import { dueAtOf, timerOf } from '../../features/scheduling/timing.js';
import { mapBounded } from '../../util/map-bounded.js';
import type { Peers } from '../peers.js';
import { type Candidate, isSameMessage } from './candidate.js';
import { examine } from './examine.js';
import { noteHints } from './hints.js';
import { type Cursor, DEFAULT_TRACE_LIMIT, formatCursor, isBefore, parseCursor, toFilter } from './query.js';
import { findScope, findServices, type Scope } from './scope.js';
import { Search } from './search.js';
import { type Source, sourcesIn } from './sources.js';
import type { TracedHandler, TracedMessage, TracePage, TraceQuery } from './types.js';

export { traceProblems } from './query.js';

const HANDLERS_AT_ONCE = 8;

/** See `JetStreamAdmin.trace`. */
export async function trace(assembly: Assembly, peers: Peers, subject: string, query: TraceQuery): Promise<TracePage> {
  const { broker, clock, settings } = assembly.context;
  const search = new Search(broker, clock, toFilter(subject), query.since?.getTime() ?? 0);
  const scope = await findScope(search, peers, await findServices(search, settings.service, query.service));
  const page = new Page(search, scope, query.limit ?? DEFAULT_TRACE_LIMIT);
  const next = await page.fill(parseCursor(query.after));
  if (page.messages.length === 0 && !next && !query.after) {
    await search.tolerate('The subjects of the streams', () => noteHints(search, scope));
  }
  return { messages: page.messages, next: next ? formatCursor(next) : null, notes: search.notes };
}

/** Collects one page of messages from the sources. */
class Page {
  readonly messages: TracedMessage[] = [];
  private readonly listed: Candidate[] = [];

  constructor(
    private readonly search: Search,
    private readonly scope: Scope,
    private readonly limit: number,
  ) {}

  /** Returns where the next page starts, if there is one. Each page moves on, however little time it has. */
  async fill(start: Cursor): Promise<Cursor | undefined> {
    const { search } = this;
    for (const source of sourcesIn(search, this.scope).filter(({ id }) => id >= start.source)) {
      const after = source.id === start.source ? start.entry : 0;
      const next = await search.tolerate(source.name, () => this.fillFrom(source, after));
      if (next) return next;
    }
    return undefined;
  }

  private async fillFrom({ id: source, read }: Source, after: number): Promise<Cursor | undefined> {
    for await (const { entry, message } of read(after)) {
      if (message && this.messages.length === this.limit) return { source, entry: entry - 1 };
      if (message) await this.add(message, { source, entry });
      if (this.search.isSpent) return { source, entry };
    }
    return undefined;
  }

  private async add(message: Candidate, foundAt: Cursor): Promise<void> {
    if (this.listed.some((other) => other.subject === message.subject && isSameMessage(message, other))) return;
    const { handlers } = this.scope;
    const findings = await mapBounded(handlers, (handler) => examine(this.search, handler, message), HANDLERS_AT_ONCE);
    // Several records can remain of one message. Only the first of them lists it.
    if (findings.some((finding) => finding?.heldAt && isBefore(finding.heldAt, foundAt))) return;
    const traced = handlers.flatMap(({ service, consumer, handler }, index) =>
      findings[index]
        ? [{ service, consumer, ...(handler && { handler: handler.name }), ...findings[index].verdict }]
        : [],
    );
    this.listed.push(message);
    this.messages.push(toTraced(message, traced));
  }
}

function toTraced(message: Candidate, handlers: TracedHandler[]): TracedMessage {
  const { subject, stream, sequence, headers, place } = message;
  const id = headers.get(MESSAGE_ID) || headers.get(DELAYED_ID) || null;
  const [dueAt, timer] = place === 'timer' ? [dueAtOf(headers), timerOf(headers)] : [];
  return {
    subject,
    stream,
    sequence,
    id,
    storedAt: new Date(storedAtOf(message)),
    ...(dueAt !== undefined && { dueAt: new Date(dueAt) }),
    ...(timer !== undefined && { timer }),
    ...(place !== 'stream' && place !== 'timer' && { isRemoved: true }),
    handlers,
  };
}
