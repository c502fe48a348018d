import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { ordered, parked, publishJobs } from './support';

const BUCKET = 'KV_njs1-order-shop';
const RECORDS = '$KV.njs1-order-shop.mark.>';
const ONE_PARTITION = { key: 'key', partitions: 1 };

const lastRecord = ({ jsm }: Nats) => jsm.streams.getMessage(BUCKET, { last_by_subj: RECORDS });
const untilNoRecord = (nats: Nats) => until(async () => !(await lastRecord(nats)));

describe("the record of a blocked key that its partition's owner does not know", () => {
  it('does not stop its key if it says parked, and is removed after a redrive', async () => {
    const nats = await startNats();
    const runs: string[] = [];
    const controller = ordered({ ordered: { ...ONE_PARTITION, onExhausted: 'park' }, ackWait: '1s' }, (job) => {
      if (runs.push(job) <= 2) throw new NonRetryableError('bank down');
    });
    const app = await startApp(nats, { controllers: [controller] });
    const status = async () => (await app.admin.status()).consumers[0]!.ordered!;
    const park = async (job: string, count: number) => {
      await publishJobs(nats, job);
      await parked(app, count);
      return (await lastRecord(nats))!;
    };
    const [a, b] = [await park('a1', 1), await park('b1', 2)];
    await app.admin.redrive({ consumer: 'run' });
    await untilNoRecord(nats);

    // A killed server can bring such a record back. The removal of b's record shows that the owner has read a's.
    await nats.js.publish(a.subject, a.data);
    await nats.js.publish(b.subject, JSON.stringify({ ...b.json<object>(), state: 'waiting', failure: undefined }));
    await until(async () => (await status()).waitingKeys === 0);
    await publishJobs(nats, 'a2');
    await until(() => runs.includes('a2'));
    await app.admin.redrive({ consumer: 'run' });

    await untilNoRecord(nats);
    expect(await status()).toMatchObject({ waitingKeys: 0, parkedKeys: [] });
    expect(runs.sort()).toEqual(['a1', 'a1', 'a2', 'b1', 'b1']);
  });

  it.each<[string, JetStreamHandlerOptions]>([
    ['an ordered handler', { ordered: ONE_PARTITION }],
    ['a group', { group: ONE_PARTITION }],
  ])('is removed by %s, if its write arrives late', async (_, options) => {
    const nats = await startNats();
    const runs: string[] = [];
    const all = { durable: 'run', ackWait: '1s', retry: { backoff: ['1h'] }, ...options } as JetStreamHandlerOptions;
    const controller = handler('jobs.{key}.run', all, (job) => {
      if (runs.push(job) === 1) throw new Error('bank down');
    });
    const { admin } = await startApp(nats, { controllers: [controller] });
    await publishJobs(nats, 'a1');
    const record = (await until(() => lastRecord(nats)))!;
    await until(() => admin.retryNow('run', 1));
    await untilNoRecord(nats);

    await nats.js.publish(record.subject, record.data);

    await untilNoRecord(nats);
    await publishJobs(nats, 'a2');
    await until(() => runs.includes('a2'));
    expect(runs).toEqual(['a1', 'a1', 'a2']);
  });
});
