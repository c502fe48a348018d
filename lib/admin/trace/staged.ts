import { finishesWithin } from '../../util/clock.js';
import { messageOf } from '../../util/error-text.js';
import { waitEndedAt } from '../retries/finder.js';
import { recordedVerdict } from './attempts.js';
import { type Candidate, unknown, type Verdict } from './candidate.js';
import type { Handler } from './scope.js';
import type { Search } from './search.js';

const DATABASE_TIMEOUT = 1000;
/** A sequence has several rows only after a reset with `reprocess`, or if its stream was recreated. */
const ROWS_READ = 5;
const UNREADABLE = unknown('It is staged or finished. Its database could not be read, and the notes say why.');

/** Returns the state of a message that a staged handler has received, or `undefined` if the handler has no staged rows. */
export async function stagedVerdict(
  search: Search,
  { assembly: { database }, consumer }: Handler,
  { stream, sequence, subject }: Candidate,
): Promise<Verdict | undefined> {
  if (!database) {
    return unknown(
      "It is staged or finished, which only its database can tell. A trace in the service's own process shows " +
        'whether it is retrying.',
    );
  }
  const status = await search.once('staged', () => ask(search, database.status()));
  if (!status) return UNREADABLE;
  if (!status.inbox.consumers.some((each) => each.consumer === consumer)) return undefined;

  const rows = await ask(search, database.stagedRetries(consumer, sequence - 1, ROWS_READ));
  if (!rows) return UNREADABLE;
  const { record, dueAt } =
    rows.find((row) => row.sequence === sequence && row.stream === stream && row.subject === subject) ?? {};
  if (!record) return unknown('It is staged or finished, and has no recorded failure.');
  return recordedVerdict(record, dueAt?.getTime() ?? waitEndedAt(record), search.clock.now());
}

/** Returns `undefined` and leaves a note if the database does not answer, so that the rest of the trace is still shown. */
async function ask<T>(search: Search, reading: Promise<T>): Promise<T | undefined> {
  try {
    if (await finishesWithin(search.clock, DATABASE_TIMEOUT, reading)) return await reading;
    search.note('The staged messages could not be read: the database did not answer within a second.');
  } catch (error) {
    search.note(`The staged messages could not be read: ${messageOf(error)}.`);
  }
  return undefined;
}
