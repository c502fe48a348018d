import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';
import { deadLetters, handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { until } from '../support/wait';

const SECRET = 'made-up-secret';
const REDACTED = 'postgres://***@db/shop';

function fail(): never {
  const url = `postgres://app:${SECRET}@db/shop`;
  // The cause's text is cut inside the password.
  throw new Error(`No answer from ${url}`, { cause: new Error(`${'x'.repeat(470)} ${url}`) });
}

/** Returns all that the stream holds, as text. */
async function contentOf({ jsm }: Nats, stream: string) {
  const { first_seq: first, last_seq: last } = (await jsm.streams.info(stream)).state;
  let text = '';
  for (let seq = Math.max(first, 1); seq <= last; seq++)
    text += (await jsm.streams.getMessage(stream, { seq }))?.string();
  return text;
}

async function expectRedactedIn(nats: Nats, stream: string) {
  const text = await until(async () => /No answer from.*/s.exec(await contentOf(nats, stream))?.[0]);
  expect(text).toContain(REDACTED);
  expect(text).not.toContain(SECRET.slice(0, 7));
}

describe('the password of a URL in an error is not stored', () => {
  it.each<[string, string, JetStreamHandlerOptions]>([
    ['an attempt record', 'KV_njs1-attempts-shop', { retry: { backoff: ['1h'] } }],
    ['a dead letter', 'njs1-dead-shop', { retry: { attempts: 1 } }],
    ['a parked key', 'KV_njs1-order-shop', { retry: { attempts: 1 }, ordered: { key: 'id', partitions: 1 } }],
  ])('in %s', async (_, stream, options) => {
    const nats = await startNats();
    const app = await startApp(nats, { controllers: [handler('jobs.{id}', options, fail)] });

    await app.publisher.publish('jobs.a', 1);

    if (options.retry!.attempts) await deadLetters(app, 1);
    await expectRedactedIn(nats, stream);
  });

  it('in the progress note of a handler whose store fails', async () => {
    const nats = await startNats();
    const idempotency = { store: { claim: fail } };
    const app = await startApp(nats, { controllers: [handler('jobs.a', { idempotency }, () => {})] });

    await app.publisher.publish('jobs.a', 1);

    await expectRedactedIn(nats, 'KV_njs1-control-shop');
  });

  it('in the progress note of a handler whose schema fails', async () => {
    const nats = await startNats();
    const contract = defineMessage('jobs.a', { schema: z.number().transform(fail) });
    const options = { ordered: { key: String }, retry: { backoff: ['1h' as const] } };
    const app = await startApp(nats, { controllers: [handler(contract as never, options, () => {})] });

    await app.publisher.publish('jobs.a', 1);

    await expectRedactedIn(nats, 'KV_njs1-control-shop');
  });
});

it('a stored error keeps the JSON between a URL and an email address', async () => {
  const message = JSON.stringify({ url: 'https://pay.example.com', code: 'declined', email: 'a@example.com' });
  const decline = () => Promise.reject(new Error(message));
  const app = await startApp(await startNats(), {
    controllers: [handler('jobs.a', { retry: { attempts: 1 } }, decline)],
  });

  await app.publisher.publish('jobs.a', 1);

  expect(await deadLetters(app, 1)).toMatchObject([{ error: { message } }]);
});
