import { JetStreamHealthIndicator } from 'nest-jetstream';
import { risksOf } from '../../lib/features/ordering/copy/risks';
import { restart } from '../sourcing/support';
import { idle } from '../startup/refusal';
import { type App, deadLetters, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { itWith, serverHas } from '../support/server-features';
import { range, until } from '../support/wait';
import { bigHeaders, clearProblem, decode, ordered, publishJobs } from './support';

async function start(nats: Nats, runs: string[] = []) {
  const options = { ordered: { key: 'key', partitions: 2 }, ackWait: '1s' };
  const app = await startApp(nats, { controllers: [ordered(options, (job) => runs.push(job))] });
  return { runs, copy: (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!, ...app };
}

const health = async ({ app }: App) =>
  (await app.get(JetStreamHealthIndicator).check('js', { stallAfter: '2s' })).js.problems;
const status = async ({ admin }: App) => (await admin.status({ stallAfter: '2s' })).consumers[0]!;
const messagesIn = async ({ jsm }: Nats, stream: string) => (await jsm.streams.info(stream)).state.messages;

describe('a message that the server cannot copy', () => {
  it('is named in health and the status, with all that waits behind it, and the fix works', async () => {
    const nats = await startNats();
    const app = await start(nats);
    await publishJobs(nats, 'a1');
    await until(() => app.runs.length === 1);

    await nats.js.publish('jobs.big.run', '"big"', { headers: bigHeaders() });
    await publishJobs(nats, 'a2', 'b1');
    const problems = await until(async () => ((await health(app)).length > 0 ? health(app) : undefined));

    const named = expect.stringMatching(/'jobs.big.run' at sequence 2.*bytes of headers.*`nats stream rmm JOBS 2`/);
    const stored = (await nats.jsm.streams.getMessage('JOBS', { seq: 2 }))!;
    expect(problems).toEqual([named]);
    expect(await status(app)).toMatchObject({ problems: [named], oldestAt: new Date(stored.timestamp) });
    expect((await status(app)).lag).toBeGreaterThan(0);
    await until(() => app.errors.some(({ message }) => message.includes('at sequence 2')));

    await nats.jsm.streams.deleteMessage('JOBS', 2);
    await until(() => app.runs.length === 3, 40_000);
    expect(await health(app)).toEqual([]);
  });

  it('counts in the lag with all later ones, when the handler takes all of its stream', async () => {
    const nats = await startNats();
    const streams = [{ name: 'JOBS', subjects: ['jobs.*.run'] }];
    const runs: string[] = [];
    const app = await startApp(nats, { streams, controllers: [ordered({}, (job) => runs.push(job))] });
    await publishJobs(nats, 'a1');
    await until(() => runs.length === 1);

    await nats.js.publish('jobs.big.run', '"big"', { headers: bigHeaders() });
    await publishJobs(nats, 'a2', 'a3', 'a4');

    expect((await status(app)).lag).toBe(4);
  });

  itWith('sourcingDeduplication')(
    'is named as a stall of unknown cause when the partition stream is full',
    async () => {
      const nats = await startNats();
      const app = await start(nats);
      await nats.jsm.streams.update(app.copy, { max_msgs: 1, discard: 'new' });

      await publishJobs(nats, 'a1', 'a2');

      await until(async () => (await health(app)).length > 0);
      expect(await health(app)).toEqual([expect.stringMatching(/at sequence 2.*check the limits of njs1-partitions/)]);
    },
  );
});

describe('a message that the server drops while it copies', () => {
  /** An old server skips a first message that it cannot store, and a new one an id within a duplicate window. */
  async function publishWithDrop(nats: Nats, copy: string) {
    if (serverHas('sourcingDeduplication')) {
      await nats.jsm.streams.update('JOBS', { duplicate_window: 100e6 });
      await nats.jsm.streams.update(copy, { duplicate_window: 120e9 });
      await nats.js.publish('jobs.z.run', '"z1"', { msgID: 'reused' });
    }
    const options = serverHas('sourcingDeduplication') ? { msgID: 'reused' } : { headers: bigHeaders() };
    const { seq } = await until(async () => {
      const ack = await nats.js.publish('jobs.a.run', '"dropped"', options);
      return !ack.duplicate ? ack : undefined;
    });
    for (const n of range(20)) {
      await nats.js.publish('jobs.other', '0');
      await publishJobs(nats, `b${n}`);
    }
    return seq;
  }

  it('becomes a dead letter, alone among those of other subjects, and a redrive runs it', async () => {
    const nats = await startNats();
    const app = await start(nats);

    const sequence = await publishWithDrop(nats, app.copy);
    await until(async () => app.runs.includes('b19') && (await messagesIn(nats, app.copy)) === 1);

    const letters = await deadLetters(app, 1);
    expect(letters).toMatchObject([{ stream: 'JOBS', sequence, subject: 'jobs.a.run', consumer: 'run' }]);
    expect([decode(letters[0]!), letters[0]!.error.message]).toEqual([
      'dropped',
      expect.stringContaining('dropped it'),
    ]);
    await app.admin.redrive({ consumer: 'run' });
    await until(() => app.runs.includes('dropped'));
    expect([await health(app), app.errors]).toEqual([[], []]);
  });

  it('keeps health down through a restart if the copy was purged before it was checked, until that is cleared', async () => {
    const nats = await startNats();
    const first = await start(nats);
    const checkpoints = { subjects_filter: '$KV.njs1-order-shop.copy.*' };
    await until(async () => (await nats.jsm.streams.info('KV_njs1-order-shop', checkpoints)).state.subjects);
    await first.app.close();
    const sequence = await publishWithDrop(nats, first.copy);
    await until(async () => (await messagesIn(nats, first.copy)) >= (serverHas('sourcingDeduplication') ? 21 : 20));
    await nats.jsm.streams.purge(first.copy, { keep: 1 });

    const second = await start(nats);
    await until(async () => (await health(second)).length > 0);
    await second.app.close();
    const third = await start(nats);

    const [problem] = await health(third);
    expect(problem).toMatch(new RegExp(`dropped some.*sequences 1 to ${sequence + 40} `));
    await clearProblem(nats, problem!);
    expect(await health(third)).toEqual([]);
  });

  it('is not made up for a stream that has other subjects and removes messages itself', async () => {
    const nats = await startNats();
    const app = await start(nats);
    if (serverHas('sourcingDeduplication')) await nats.jsm.streams.update(app.copy, { duplicate_window: 100e6 });
    await nats.jsm.streams.update('JOBS', { max_msgs_per_subject: 3 });

    for (const n of range(50)) await Promise.all([nats.js.publish('jobs.other', '0'), publishJobs(nats, `a${n}`)]);
    await until(async () => app.runs.includes('a49') && (await messagesIn(nats, app.copy)) === 1);

    expect([await app.admin.listDeadLetters(), await health(app), app.errors]).toEqual([[], [], []]);
  });

  itWith('reliableSourcing')(
    "is prevented at start, by closing an older partition stream's duplicate window",
    async () => {
      const nats = await startNats();
      const { app, copy } = await start(nats);
      await app.close();
      await nats.jsm.streams.update(copy, { duplicate_window: 100e6 });

      await start(nats);

      expect((await nats.jsm.streams.info(copy)).config.duplicate_window ?? 0).toBe(0);
    },
  );
});

describe('the cost of checking a copy', () => {
  /** Collects the bodies of the requests that anyone sends on that subject. */
  function requestsOn({ nc }: Nats, subject: string) {
    const requests: any[] = [];
    nc.subscribe(subject, { callback: (_, message) => void requests.push(message.json()) });
    return requests;
  }

  it('does not grow with the other messages since the last of a quiet handler, whose stall is still named', async () => {
    const nats = await startNats();
    const app = await start(nats);
    await publishJobs(nats, 'a1');
    for (const n of range(12_000)) nats.nc.publish('jobs.other', String(n));
    await until(async () => (await messagesIn(nats, 'JOBS')) === 12_001);
    const reads = requestsOn(nats, '$JS.API.STREAM.MSG.GET.JOBS');

    await until(async () => {
      await nats.js.publish('jobs.other', '0');
      reads.length = 0;
      await health(app);
      await nats.nc.flush();
      return reads.length > 0 && reads.every(({ seq }) => seq > 10_000);
    });

    const { seq } = await nats.js.publish('jobs.big.run', '"big"', { headers: bigHeaders() });
    await until(async () => String(await health(app)).includes(`at sequence ${seq}.`));
  });

  it('is bounded after millions were purged unchecked, as under the first release', async () => {
    const nats = await startNats();
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], first_seq: 5_000_000 }];
    const runs: string[] = [];
    const controllers = [ordered({ ackWait: '1s' }, (job) => runs.push(job))];
    const { logs } = await startApp(nats, { streams, controllers });
    const copy = (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!;
    if (serverHas('sourcingDeduplication')) await nats.jsm.streams.update(copy, { duplicate_window: 100e6 });
    const checkpoints = { subjects_filter: '$KV.njs1-order-shop.copy.*' };
    await until(async () => (await nats.jsm.streams.info('KV_njs1-order-shop', checkpoints)).state.subjects);
    const listings = requestsOn(nats, '$JS.API.CONSUMER.CREATE.JOBS.>');

    await nats.jsm.streams.purge(copy, { seq: 2_000_000 });
    await publishJobs(nats, 'a1', 'a2');
    await until(async () => runs.length === 2 && (await messagesIn(nats, copy)) === 1);

    expect(listings.filter(({ config }) => config.headers_only)).toEqual([]);
    expect(logs).toContainEqual(expect.stringMatching(/run.*not compared with JOBS/));
  });
});

describe("a user's stream that is recreated and grows past its old sequences", () => {
  it('has all of its messages run, or keeps health down through a purge and a restart', async () => {
    const nats = await startNats();
    const first = await start(nats);
    await publishJobs(nats, ...range(5).map((n) => `a${n}`));
    await until(() => first.runs.length === 5);
    await first.app.close();

    await nats.jsm.streams.delete('JOBS');
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    await publishJobs(nats, ...range(8).map((n) => `b${n}`));
    await restart(nats);
    const second = await start(nats);
    await until(async () => second.runs.includes('b7') && (await messagesIn(nats, second.copy)) === 1, 50_000);
    await second.app.close();
    const third = await start(nats);

    const skipped = [expect.stringMatching(/JOBS was made again.*sequences 1 to 5 /)];
    expect([second.runs.length, await health(third)]).toEqual(
      serverHas('sourcingOfRecreatedStreams') ? [8, []] : [3, skipped],
    );
  });
});

describe('the known risks of a copy', () => {
  const stream = (config = {}) => ({ config }) as Parameters<typeof risksOf>[1];

  it.each([
    ['2.10.12', 'Nats-Expected', true],
    ['2.10.14', 'Nats-Expected', false],
    ['2.12.7', 'Nats-Msg-Id', false],
    ['2.12.8', 'Nats-Msg-Id', true],
    ['2.14.0', 'Nats-Msg-Id', false],
    ['2.12.15', 'delayed', true],
    ['2.14.5', 'recreated', true],
  ])('of %s name %s: %s', (version, word, isNamed) => {
    expect(
      risksOf(version, stream({ allow_msg_schedules: true }))
        .join()
        .includes(word),
    ).toBe(isNamed);
  });

  it('are a warning at start that names the handler and the way out, on a server that has any', async () => {
    const { logs } = await startApp(await startNats(), { controllers: [ordered({}, idle)] });

    const warning = expect.stringMatching(/^TestController.handle.*nats-server 2\.\d+\.\d+ .*`ordered.copy: false`/);
    expect(logs.filter((line) => line.includes('risks'))).toEqual(
      serverHas('sourcingOfRecreatedStreams') ? [] : [warning],
    );
  });
});
