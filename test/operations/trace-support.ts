import { type JetStreamAdmin, NonRetryableError, type TracedMessage, type TraceQuery } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { type Nats, startNats } from '../support/nats-server';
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
    if (/^(hold|late)/.test(command)) await opened;
    if (command.startsWith('late')) throw new Error('card declined');
  };
  // Call it after the application has started, so that the handlers end before it shuts down.
  const releaseAtEnd = () => onCleanup(open);
  return { run, runs, release: open, releaseAtEnd };
}

/** Starts an obedient handler `run` on `jobs.{id}`. `publish` sends each command to the subject of that name. */
export async function startJobs(options = {}, stream = {}, server?: Nats) {
  const nats = server ?? (await startNats());
  const body = obedient();
  const streams = [{ name: 'JOBS', subjects: ['jobs.>'], ...stream }];
  const controllers = [handler('jobs.{id}', { durable: 'run', retry, concurrency: 50, ...options }, body.run)];
  const app = await startApp(nats, { streams, controllers });
  body.releaseAtEnd();
  const publish = async (...commands: string[]) => {
    for (const command of commands) await app.publisher.publish(`jobs.${command}`, command);
  };
  return { nats, ...app, ...body, publish };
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
