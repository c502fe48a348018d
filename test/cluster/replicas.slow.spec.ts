import { NonRetryableError } from 'nest-jetstream';
import { deadLetters, handler, publishAll, startApp } from '../support/app';
import { type Nats, startCluster } from '../support/nats-server';
import { streams } from './support';

async function singleCopies({ jsm }: Nats) {
  const all = await jsm.streams.list().next();
  return all.filter(({ config }) => config.num_replicas < 3).map(({ config }) => config.name);
}

describe("the service's own streams", () => {
  it("all gain replicas at the start after the user's stream has", async () => {
    const nats = await startCluster();
    await publishAll(nats, 'jobs.run', [1]);
    const theirs = {
      durable_name: 'theirs',
      ack_policy: 'explicit',
      filter_subject: 'jobs.b',
      max_deliver: 3,
    } as const;
    await nats.jsm.consumers.add('JOBS', theirs);
    const controllers = [
      handler('jobs.run', { durable: 'run', idempotency: true }, () => Promise.reject(new NonRetryableError('no'))),
      handler('jobs.b', { durable: 'theirs', bind: true }, () => {}),
    ];
    const first = await startApp(nats, { controllers });
    await deadLetters(first, 1);
    await first.admin.redrive({ consumer: 'run' });
    await first.app.close();

    await startApp(nats, { streams, controllers });

    expect(await singleCopies(nats)).toEqual([]);
  }, 120_000);

  it('are replicated like a copy in a service that has no handler', async () => {
    const nats = await startCluster();

    await startApp(nats, { streams: [...streams, { name: 'COPY', sources: [{ name: 'JOBS' }], num_replicas: 3 }] });

    expect(await singleCopies(nats)).toEqual([]);
  }, 120_000);
});
