import { NonRetryableError } from 'nest-jetstream';
import { deadLetters, handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';

/** A service whose consumers `run` and `mail` give up on every job until they are fixed. */
export async function startShop(...failing: string[]) {
  const nats = await startNats();
  const state = { isMended: false, handled: [] as unknown[] };
  const work = (job: unknown) => {
    if (!state.isMended) throw new NonRetryableError(`job ${job} failed`);
    state.handled.push(job);
  };
  const controllers = ['run', 'mail'].map((durable) => handler(`jobs.${durable}.*`, { durable }, work));
  const app = await startApp(nats, { controllers });
  let count = 0;
  /** One at a time, so that the letters are in this order. */
  const fail = async (subject: string) => {
    await nats.js.publish(`jobs.${subject}`, String(++count));
    return (await deadLetters(app, count)).at(-1)!.id;
  };
  const ids: string[] = [];
  for (const subject of failing) ids.push(await fail(subject));
  const left = async () => (await app.admin.listDeadLetters()).map(({ id }) => id);
  return { nats, app, cli: cliFor(nats), state, ids, fail, left };
}

export const failure = (code: number, message: RegExp) => ({ code, stderr: expect.stringMatching(message) });
