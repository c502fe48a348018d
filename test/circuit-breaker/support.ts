import {
  type JetStreamContext,
  type JetStreamHandlerOptions,
  JetStreamHealthIndicator,
  JetStreamPublisher,
  JetStreamServer,
} from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { handler } from '../support/app';

/** A payment provider that can be down. It always rejects a negative number, which is a poison message. */
export class Provider {
  isDown = false;
  readonly calls: number[] = [];
  readonly done: number[] = [];

  readonly call = (n: number | number[]) => {
    const all = [n].flat();
    this.calls.push(all[0]!);
    if (this.isDown) throw new Error('the provider is down');
    if (all.some((each) => each < 0)) throw new Error('poison');
    this.done.push(...all);
  };
}

export const ORDERED = { ordered: { key: 'key', partitions: 4 } };
export const poison = (count: number, from = 0) => Array.from({ length: count }, (_, index) => -1 - from - index);

export function eventsOf(server: JetStreamServer) {
  const events: string[] = [];
  server.on('circuitOpened', () => events.push('opened'));
  server.on('circuitClosed', () => events.push('closed'));
  return events;
}

/** A harness with one handler on `jobs.{key}`. Each number is its own key, unless `keyOf` says otherwise. */
export async function startBreaker(
  options: JetStreamHandlerOptions,
  run?: (n: any, ctx: JetStreamContext, provider: Provider) => unknown,
  module: Parameters<typeof startHarness>[0] = {},
) {
  const provider = new Provider();
  const controller = handler('jobs.{key}', { durable: 'run', circuitBreaker: true, ...options }, (n, ctx) =>
    run ? run(n, ctx, provider) : provider.call(n),
  );
  const harness = await startHarness(
    { controllers: [controller], ...module },
    { maxDeliveries: 1_000_000, stallTimeout: '15s' },
  );
  return {
    harness,
    provider,
    events: eventsOf(harness.get(JetStreamServer)),
    /** Publishes them all at once, so that they are in flight together. */
    async send(numbers: number[], keyOf = (n: number) => n) {
      const publisher = harness.get(JetStreamPublisher);
      await Promise.all(numbers.map((n) => publisher.publish(`jobs.${keyOf(n)}`, n)));
      await harness.settle();
    },
    dead: () => harness.deadLetters().filter(({ reason }) => reason !== 'parked'),
    health: async (stallAfter = '30s') =>
      (await harness.get(JetStreamHealthIndicator).check('jetstream', { stallAfter })).jetstream,
  };
}
