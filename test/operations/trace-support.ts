import { type JetStreamAdmin, NonRetryableError, type TracedMessage, type TraceQuery } from 'nest-jetstream';
import { onCleanup } from '../support/cleanup';
import { gate, until } from '../support/wait';

export const retry = { attempts: 3, backoff: ['1h' as const] };

/** A handler's body that does what the payload says. It holds a message until `release` or the end of the test. */
export function obedient() {
  const { open, opened } = gate();
  const runs: string[] = [];
  const run = async (command: string) => {
    runs.push(command);
    if (command.startsWith('fail')) throw new Error('card declined');
    if (command.startsWith('die')) throw new NonRetryableError('no such card');
    if (command.startsWith('hold')) await opened;
  };
  // Call it after the application has started, so that the handlers end before it shuts down.
  const releaseAtEnd = () => onCleanup(open);
  return { run, runs, release: open, releaseAtEnd };
}

/** Reads all pages. */
export async function traceAll(admin: JetStreamAdmin, subject: string, query: TraceQuery = {}) {
  const messages: TracedMessage[] = [];
  let after: string | undefined;
  do {
    const page = await admin.trace(subject, { ...query, after });
    messages.push(...page.messages);
    after = page.next ?? undefined;
  } while (after);
  return messages;
}

export const statesOf = (messages: TracedMessage[]) =>
  messages.map(({ subject, handlers }) => `${subject} ${handlers.map(({ state }) => state).join(' ')}`);

/** Waits until the trace shows these subjects, each with the states of its handlers, and returns its messages. */
export async function traced(admin: JetStreamAdmin, subject: string, expected: string[], query?: TraceQuery) {
  let messages: TracedMessage[] = [];
  const isExpected = async () => {
    messages = await traceAll(admin, subject, query);
    return String(statesOf(messages)) === String(expected);
  };
  // The assertion below reports a timeout, with the difference.
  await until(isExpected, 10_000).catch((error: Error) => {
    if (!error.message.startsWith('Still false')) throw error;
  });
  expect(statesOf(messages)).toEqual(expected);
  return messages;
}
