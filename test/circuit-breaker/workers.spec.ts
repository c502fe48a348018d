import type { ProgressNote } from '../../lib/core/progress/store';
import { partitionOf } from '../../lib/util/partition';
import { digest } from '../../lib/util/text';
import { deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { gate, range, sorted, until } from '../support/wait';
import { Provider } from './support';

const QUICK = { durable: 'run', circuitBreaker: { probeAfter: '10ms' }, retry: { attempts: 1 } };
const BUCKET = 'njs1-control-shop';
const NOTES = `$KV.${BUCKET}.progress.${digest(16, 'run')}`;

describe('a message that fails alone in its worker', () => {
  it('is spared while another message fails in another worker', async () => {
    const [nats, noted] = [await startNats(), gate()];
    const start = async () => {
      const provider = new Provider();
      provider.isDown = true;
      const controller = handler('jobs.{key}', { ...QUICK, ordered: { key: 'key', partitions: 2 } }, async (n) => {
        // A note takes longer than ten times this `probeAfter`.
        if (provider.calls.length > 0) await noted.opened;
        provider.call(n);
      });
      return { provider, ...(await startApp(nats, { controllers: [controller] })) };
    };
    const workers = [await start(), await start()];
    const { admin } = workers[0]!;
    await until(async () => {
      const owners = (await admin.status()).consumers[0]!.ordered!.partitions.map(({ owner }) => owner);
      return !owners.includes(null) && owners[0] !== owners[1];
    });
    const numbers = [0, 1].map((partition) => range(20).find((n) => partitionOf(String(n), 2) === partition)!);

    for (const n of numbers) await nats.js.publish(`jobs.${n}`, String(n));
    await until(async () => {
      const record = await nats.jsm.streams.getMessage(`KV_${BUCKET}`, { last_by_subj: NOTES });
      return record?.json<{ notes: ProgressNote[] }>().notes.filter(({ failing }) => failing).length === 2;
    }).finally(noted.open);
    await until(async () => {
      expect(await admin.listDeadLetters()).toHaveLength(0);
      return workers.every(({ provider }) => provider.calls.length >= 5);
    });
    for (const { provider } of workers) provider.isDown = false;

    await until(() => workers.every(({ provider }) => provider.done.length === 1));
    expect(sorted(workers.flatMap(({ provider }) => provider.done))).toEqual(sorted(numbers));
  });

  it('is given up if other workers report only that same message, or are gone', async () => {
    const nats = await startNats();
    const app = await startApp(nats, { controllers: [handler('jobs.{key}', QUICK, new Provider().call)] });
    const notes: ProgressNote[] = [
      { source: 'JOBS.run', worker: 'alive', at: Date.now() + 60_000, failing: [1] },
      { source: 'JOBS.run', worker: 'gone', at: Date.now() - 60_000, failing: [2] },
    ];
    await nats.js.publish(NOTES, JSON.stringify({ v: 1, notes }));

    await nats.js.publish('jobs.1', '-1');

    expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'exhausted', sequence: 1 }]);
    expect(app.errors).toEqual([]);
  });
});
