import { type DeadLetterFilter, type JetStreamAdmin, NonRetryableError } from 'nest-jetstream';
import { LetterIndex } from '../../lib/admin/letter-index/letter-index';
import { allSettled, handler, startApp } from '../support/app';
import { startCluster, startNats } from '../support/nats-server';
import { seededRandom } from '../support/random';
import { range, until } from '../support/wait';
import { DEAD, type Job } from './letter-groups';
import { brokerOf } from './many-letters';

const STEPS = 50;
const ERRORS = ['declined', 'expired', 'locked'];
const KEYS = ['anna', 'bert', 'carl', 'dora'];

async function expectSameAsList(warm: JetStreamAdmin, plain: JetStreamAdmin, filter: DeadLetterFilter) {
  const ids = (await plain.listDeadLetters(filter)).map(({ id }) => id);
  const { groups, ungrouped } = await warm.groupDeadLetters(filter);
  const page = await (warm as any).browseDeadLetters(filter, 60_000);
  const selection = { consumer: 'ship', ...filter, dryRun: true };

  expect([groups.reduce((sum, { count }) => sum + count, 0), ungrouped]).toEqual([ids.length, 0]);
  expect(page.letters.map(({ id }: { id: string }) => id)).toEqual(ids);
  expect(await warm.discard({ ...selection, all: true })).toEqual(await plain.discard({ ...selection, all: true }));
  expect(await warm.redrive(selection)).toEqual(await plain.redrive(selection));
  return ids.length;
}

it.each(['one server', 'a cluster', 'a server that lists no gaps', 'an index that is too small'])(
  'a warm index and the status agree with the list after each random change, with %s',
  async (variant) => {
    const random = seededRandom();
    const pick = <T>(items: readonly T[]) => items[random(items.length)]!;
    const replicas = variant === 'a cluster' ? 3 : 1;
    const nats = await (replicas > 1 ? startCluster() : startNats());
    let isMended = false;
    const work = ({ error }: Job) => isMended || Promise.reject(new NonRetryableError(error));
    const controllers = [
      handler('jobs.pay.*', { durable: 'pay' }, work),
      handler('jobs.ship.*', { durable: 'ship', ordered: { key: ({ key }: Job) => key!, partitions: 1 } }, work),
    ];
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: replicas }];
    const { admin: plain, publisher } = await startApp(nats, { streams, controllers });
    const operator = await startApp(nats, { streams: [] });
    const warm = operator.admin;
    const { index, assembly } = warm as any;
    if (variant.includes('gaps')) brokerOf(operator).gaps = async () => undefined;
    if (variant.includes('small')) index.create = () => new LetterIndex(assembly, 1000);

    const someId = async () => pick(await plain.listDeadLetters())?.id ?? '1-00000000';
    const add = (name: string) => () =>
      publisher.publishMany(
        range(1 + random(6)).map(() => ({
          subject: `jobs.${name}.${pick(['a', 'b'])}`,
          data: { error: pick(ERRORS), key: pick(KEYS) },
        })),
      );
    const changes = [
      ...['pay', 'pay', 'ship', 'ship', 'ship'].map(add),
      async () => plain.discard({ ids: [await someId()] }),
      async () => plain.redrive({ ids: [await someId()] }),
      () => plain.discard({ key: pick(KEYS), all: true }),
      () => plain.redrive({ key: pick(KEYS) }),
      () => plain.discard({ consumer: pick(['pay', 'ship']), subject: 'jobs.*.a', all: true }),
      () => nats.jsm.streams.purge(DEAD, { keep: random(4) }),
    ];
    const isQuiet = async () =>
      (await plain.status()).consumers.every(
        ({ lag, unsettled, redriving, ordered }) => lag + unsettled + redriving + (ordered?.waitingKeys ?? 0) === 0,
      );

    for (let step = 0; step < STEPS; step++) {
      isMended = random(4) === 0;
      // The index also reads while the change is under way, and may be left half way.
      await Promise.all([pick(changes)(), warm.groupDeadLetters({ timeLimit: 0 })]);
      await allSettled(nats);
      // The status is not one moment, so work that moves on between its reads can escape one reading.
      await until(async () => (await isQuiet()) && isQuiet());
      if (random(3) === 0) continue;
      expect((await warm.status()).deadLetters).toBe(await expectSameAsList(warm, plain, {}));
      const group = pick((await warm.groupDeadLetters()).groups)?.id;
      const time = pick(await plain.listDeadLetters())?.failedAt;
      const filters = [{ group, consumer: undefined }, { key: pick(KEYS) }, { subject: 'jobs.*.b' }, { until: time }];
      await expectSameAsList(warm, plain, pick(filters.slice(group ? 0 : 1)));
    }
  },
  120_000,
);
