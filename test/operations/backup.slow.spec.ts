import type { StreamConfig, StreamState } from '@nats-io/jetstream';
import { createInbox } from '@nats-io/transport-node';
import { type JetStreamHandlerOptions, JetStreamHealthIndicator, NonRetryableError } from 'nest-jetstream';
import { type App, deadLetters, handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { itWith, itWithout } from '../support/server-features';
import { until } from '../support/wait';

interface Snapshot {
  config: StreamConfig;
  state: StreamState;
  chunks: Uint8Array[];
}

async function ask<T>({ nc }: Nats, subject: string, body: string) {
  const answer = (await nc.request(subject, body, { timeout: 10_000 })).json<T & { error?: { description: string } }>();
  if (answer.error) throw new Error(`${subject}: ${answer.error.description}`);
  return answer;
}

/** Saves a stream with its consumers. The server ends the chunks with an empty message. */
async function save(nats: Nats, stream: string): Promise<Snapshot> {
  const inbox = createInbox();
  const messages = nats.nc.subscribe(inbox);
  const request = JSON.stringify({ deliver_subject: inbox });
  const { config, state } = await ask<Snapshot>(nats, `$JS.API.STREAM.SNAPSHOT.${stream}`, request);
  const chunks: Uint8Array[] = [];
  for await (const message of messages) {
    if (message.data.length === 0) break;
    chunks.push(Uint8Array.from(message.data));
    message.respond();
  }
  return { config, state, chunks };
}

async function restore(nats: Nats, { config, state, chunks }: Snapshot) {
  const { deliver_subject: subject } = await ask<{ deliver_subject: string }>(
    nats,
    `$JS.API.STREAM.RESTORE.${config.name}`,
    JSON.stringify({ config, state }),
  );
  for (const chunk of chunks) await nats.nc.request(subject, chunk, { timeout: 10_000 });
  await ask(nats, subject, '');
}

/** A job's first letter is its key. */
async function publish({ js }: Nats, ...jobs: string[]) {
  for (const job of jobs) await js.publish(`jobs.${job[0]}`, JSON.stringify(job));
}

const HANDLERS = {
  plain: { concurrency: 1 },
  idempotent: { concurrency: 1, idempotency: { key: (job: string) => job } },
  direct: { ordered: { key: 'key', copy: false } },
  copied: { ordered: { key: 'key', partitions: 2 } },
} satisfies Record<string, JetStreamHandlerOptions>;

type Name = keyof typeof HANDLERS;
const NAMES = Object.keys(HANDLERS) as Name[];

async function startShop(nats: Nats, { failing, startAt }: { failing?: string; startAt?: number } = {}) {
  const runs: Record<Name, string[]> = { plain: [], idempotent: [], direct: [], copied: [] };
  const controllers = NAMES.map((name) =>
    handler('jobs.{key}', { durable: name, ...HANDLERS[name], ...(name === 'copied' && { startAt }) }, (job) => {
      if (job === failing) throw new NonRetryableError('It is broken');
      runs[name].push(job);
    }),
  );
  const ran = (job: string) => until(() => NAMES.every((name) => runs[name].includes(job)));
  return { ...(await startApp(nats, { controllers })), runs, ran };
}

const drained = ({ admin }: App) =>
  until(async () => (await admin.status()).consumers.every(({ lag, unsettled }) => lag + unsettled === 0));

/** Backs up a stopped service in which a1 and a2 are done, p1 has failed and has parked its key, and a3 waits. */
async function backUp() {
  const nats = await startNats();
  const shop = await startShop(nats, { failing: 'p1' });
  await publish(nats, 'a1', 'p1', 'p2', 'a2');
  await shop.ran('a2');
  const letters = await deadLetters(shop, 6);
  await drained(shop);
  await shop.app.close();
  const startAt = (await nats.jsm.streams.info('JOBS')).state.last_seq + 1;
  await publish(nats, 'a3');

  const own = (await nats.jsm.streams.names().next()).filter((name) => name !== 'JOBS');
  const snapshots: Snapshot[] = [];
  for (const stream of ['JOBS', ...own]) snapshots.push(await save(nats, stream));
  return { snapshots, letters, startAt };
}

async function restoreToNewServer(snapshots: Snapshot[]) {
  const nats = await startNats();
  for (const snapshot of snapshots) await restore(nats, snapshot);
  return nats;
}

async function expectToContinue(nats: Nats, shop: Awaited<ReturnType<typeof startShop>>) {
  // The idempotent handler remembers a1, and the ordered ones still hold back the key p.
  await publish(nats, 'p3', 'a1', 'a4');
  await shop.ran('a4');
  await deadLetters(shop, 8);
  await drained(shop);
  expect(shop.runs).toEqual({
    plain: ['a3', 'p3', 'a1', 'a4'],
    idempotent: ['a3', 'p3', 'a4'],
    direct: ['a3', 'a1', 'a4'],
    copied: ['a3', 'a1', 'a4'],
  });

  for (const consumer of NAMES) {
    shop.runs[consumer].length = 0;
    await shop.admin.redrive({ consumer });
  }
  await until(() => Object.values(shop.runs).flat().length >= 8);
  expect(shop.runs).toEqual({
    plain: ['p1'],
    idempotent: ['p1'],
    direct: ['p1', 'p2', 'p3'],
    copied: ['p1', 'p2', 'p3'],
  });
  const { jetstream } = await shop.app.get(JetStreamHealthIndicator).check();
  expect([jetstream.problems, shop.errors]).toEqual([[], []]);
}

describe('a service that is restored to a new server continues where it stopped', () => {
  it('without its partition stream, if the ordered handler has startAt for one start', async () => {
    const { snapshots, letters, startAt } = await backUp();
    const nats = await restoreToNewServer(
      snapshots.filter(({ config }) => !config.name.startsWith('njs1-partitions-')),
    );
    await expect(startShop(nats)).rejects.toThrow('Set `startAt`');

    const shop = await startShop(nats, { startAt });

    const ids = (list: typeof letters) => list.map(({ id }) => id).sort();
    expect(ids(await shop.admin.listDeadLetters())).toEqual(ids(letters));
    await expectToContinue(nats, shop);

    await shop.app.close();
    const later = await startShop(nats);
    await publish(nats, 'a5');
    await later.ran('a5');
    expect(later.runs.copied).toEqual(['a5']);
  });

  // A server that notices a recreated origin takes a restored one for that too, and copies all of it again.
  itWithout('sourcingOfRecreatedStreams')('with all of its streams', async () => {
    const nats = await restoreToNewServer((await backUp()).snapshots);

    await expectToContinue(nats, await startShop(nats));
  });
});

itWith('sourcingOfRecreatedStreams')(
  'a restored partition stream that the server fills again is reported at start',
  async () => {
    const { snapshots } = await backUp();
    const nats = await restoreToNewServer(snapshots);
    const { config, state } = snapshots.find((each) => each.config.name.startsWith('njs1-partitions-'))!;
    await until(async () => (await nats.jsm.streams.info(config.name)).state.last_seq > state.last_seq);

    const { errors } = await startShop(nats);

    expect(errors[0]).toMatchObject({
      consumer: 'copied',
      message: expect.stringMatching(/JOBS was restored.*`startAt`/),
    });
  },
);
