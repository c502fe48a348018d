import { startApp } from '../support/app';
import { gate, until } from '../support/wait';
import { ordered, rounds, startOrderedWorker, startOrdering } from './support';

const KEYS = 24;

describe('a partition whose suspects of a crash wait for their turn', () => {
  it('moves to a new worker while a suspect of another partition still runs', async () => {
    const { nats, send, partitionStream, settled } = await startOrdering();
    const options = { ackWait: '2s', ordered: { key: 'key', partitions: 4 }, retry: { maxCrashes: 2 } } as const;
    const crashing = await startOrderedWorker({ url: nats.url, handler: options, stalls: true });
    await send(rounds(KEYS, 0, 1));
    const consumers = async () => nats.jsm.consumers.list(await partitionStream()).next();
    const total = async (field: 'num_ack_pending' | 'num_redelivered') =>
      (await consumers()).reduce((sum, consumer) => sum + consumer[field], 0);
    await until(async () => (await total('num_ack_pending')) === KEYS);
    crashing.signal('SIGKILL');

    const finish = gate();
    const [first, second]: [string[], string[]] = [[], []];
    await startApp(nats, { controllers: [ordered(options, (_, ctx) => (first.push(ctx.subject), finish.opened))] });
    try {
      await until(async () => first.length > 0 && (await total('num_redelivered')) === KEYS);
      await startApp(nats, { controllers: [ordered(options, (_, ctx) => second.push(ctx.subject))] });
      await until(() => second.length > 0);
      expect(first).toHaveLength(1);
    } finally {
      finish.open();
    }

    await settled();
    expect(new Set([...first, ...second]).size).toBe(KEYS);
  });
});
