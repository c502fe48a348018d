import type { MessageHead } from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { covers } from '../../util/subject.js';
import { type Candidate, type Finding, sourceId, unknown, type Verdict } from './candidate.js';
import { consumerVerdict } from './consumer-verdicts.js';
import { findCopy } from './copy.js';
import { recordVerdict } from './record-verdicts.js';
import { type Lookup, MAX_GENERATIONS, RecordFinder } from './records.js';
import { type Handler, hasCopy, isKeyed } from './scope.js';
import { isRefusal, type Search } from './search.js';

/** Returns what the handler has done with the message, or `undefined` if the message is not one of its own. */
export async function examine(search: Search, handler: Handler, message: Candidate): Promise<Finding | undefined> {
  const { stream, filters, consumer, service } = handler;
  const isCovered = stream === message.stream && filters.some((filter) => covers(filter, message.subject));
  if (message.place === 'timer') return isCovered ? { verdict: { state: 'scheduled' } } : undefined;
  const mayHaveRecord = handler === message.holder || (stream === message.stream && filters.length === 0);
  if (!isCovered && !mayHaveRecord) return undefined;
  try {
    return await find(search, handler, message, isCovered);
  } catch (error) {
    if (!isRefusal(error) && !(error instanceof CorruptRecord)) throw error;
    search.note(`A record of ${consumer} in ${service} could not be read: ${error.message.replace(/\.$/, '')}.`);
    return { verdict: unknown('One of its records could not be read. The notes say why.') };
  }
}

async function find(
  search: Search,
  handler: Handler,
  message: Candidate,
  isCovered: boolean,
): Promise<Finding | undefined> {
  const copy = isCovered && hasCopy(handler) ? await findCopy(search, handler, message) : undefined;
  // The consumer comes first, because a message moves from there to a record, and never back.
  const verdict = isCovered ? await consumerVerdict(search, handler, message, copy) : undefined;
  const copyAt = copy && { source: sourceId('copy', handler), entry: copy.sequence };
  if (verdict?.state === 'retrying' && !isKeyed(handler)) return { verdict };

  const { record, doubt } = await findRecord(search, handler, message, copy);
  if (record) {
    const heldAt = copyAt ?? { source: sourceId(record.place, handler), entry: record.entry };
    return { verdict: await recordVerdict(search, handler, record), heldAt };
  }
  return verdict && { verdict: verdict.state === 'settled' ? (doubt ?? verdict) : verdict, heldAt: copyAt };
}

/** `doubt` replaces the verdict `settled` if there may be a record that was not found. */
async function findRecord(
  search: Search,
  handler: Handler,
  message: Candidate,
  copy: MessageHead | undefined,
): Promise<{ record?: Exclude<Lookup, string>; doubt?: Verdict }> {
  const finder = new RecordFinder(search, handler, message);
  const own = handler === message.holder ? message.kept : undefined;
  if (own?.place === 'backlog') return { record: own };
  const sequence = hasCopy(handler) ? copy?.sequence : message.sequence;
  const inBacklog = isKeyed(handler) ? await finder.inBacklog(sequence) : 'none';
  if (typeof inBacklog === 'object') return { record: inBacklog };

  const hasOriginalTime = !hasCopy(handler) && !(message.holder && hasCopy(message.holder));
  const storedAt = own || hasOriginalTime ? message.storedAt : copy?.storedAt;
  const letter = await finder.amongLetters(storedAt);
  if (typeof letter === 'object') return { record: letter };
  if (own) return { record: own };
  if (inBacklog === 'too-many') {
    return { doubt: unknown('It is settled, or in a backlog that is too long to search for one message.') };
  }
  if (letter === 'none') return {};
  if (storedAt !== undefined) {
    return { doubt: { state: 'settled', detail: `Only its first ${MAX_GENERATIONS} redrives were looked for.` } };
  }
  const fix = '`dlq list --subject` searches all of them.';
  return { doubt: unknown(`It is settled or a dead letter, and there are too many of those to search here. ${fix}`) };
}
