import type { ConsumerConfig } from '@nats-io/jetstream';
import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { idle, refusal } from './refusal';

/** Runs a first version of the service until it has handled one message on `jobs.run`. */
async function afterFirstVersion(options: JetStreamHandlerOptions = {}) {
  const nats = await startNats();
  const { app } = await startApp(nats, { controllers: [handler('jobs.run', options, idle)] });
  await publishAll(nats, 'jobs.run', ['old']);
  await allSettled(nats);
  await app.close();
  return { nats, before: (await consumersOf(nats))[0]! };
}

const consumersOf = ({ jsm }: Nats) => jsm.consumers.list('JOBS').next();

describe("a handler's consumer", () => {
  it('is durable, with explicit acks, and leaves counting and timing retries to the transport', async () => {
    const { before } = await afterFirstVersion({ retry: { attempts: 3, backoff: ['1s'] } });

    expect(before.config).toMatchObject({
      durable_name: expect.stringMatching(/^shop-jobs_run-/),
      filter_subject: 'jobs.run',
      ack_policy: 'explicit',
      ack_wait: 30e9,
      max_ack_pending: 20_000,
      max_deliver: -1,
    });
    expect(before.config.backoff).toBeUndefined();
  });

  it("stays within the stream's limit on unsettled messages", async () => {
    const nats = await startNats();

    await startApp(nats, {
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], consumer_limits: { max_ack_pending: 100 } }],
      controllers: [handler('jobs.run', {}, idle)],
    });

    expect(await consumersOf(nats)).toMatchObject([{ config: { max_ack_pending: 100 } }]);
  });

  it('takes changed options and a changed subject in place', async () => {
    const { nats, before } = await afterFirstVersion({ durable: 'runner' });
    const seen: unknown[] = [];
    const options = { durable: 'runner', ackWait: '7s', maxAckPending: 70 };

    await startApp(nats, { controllers: [handler('jobs.*', options, (job) => seen.push(job))] });
    await publishAll(nats, 'jobs.other', ['new']);
    await allSettled(nats);

    expect(seen).toEqual(['new']);
    expect(await consumersOf(nats)).toMatchObject([
      { created: before.created, config: { filter_subject: 'jobs.*', ack_wait: 7e9, max_ack_pending: 70 } },
    ]);
  });

  it('is not made anew for an edited subject, as that would replay the stream', async () => {
    const { nats, before } = await afterFirstVersion();

    const message = await refusal(nats, { controllers: [handler('jobs.*', {}, idle)] });

    expect(message).toMatch(/would replay.*`startAt`/);
    expect(message).toContain(`durable: '${before.name}'`);
    expect(await consumersOf(nats)).toHaveLength(1);
  });

  it.each([
    ['`startAt` is set', 'shop', 'jobs.*', { startAt: 'new' as const }],
    ['the subjects do not overlap', 'shop', 'jobs.other', {}],
    ["the old one is another service's", 'billing', 'jobs.*', {}],
  ])('is made beside an undeclared one, which stays, when %s', async (_, service, subject, options) => {
    const { nats } = await afterFirstVersion();

    await startApp(nats, { service, controllers: [handler(subject, options, idle)] });

    expect(await consumersOf(nats)).toHaveLength(2);
  });

  it('is not taken from another service', async () => {
    const { nats, before } = await afterFirstVersion({ durable: 'runner' });
    const controllers = [handler('jobs.other', { durable: 'runner' }, idle)];

    expect(await refusal(nats, { service: 'billing', controllers })).toMatch(
      /runner belongs to the service shop.*another `durable`/,
    );
    expect(await consumersOf(nats)).toMatchObject([{ config: before.config }]);
  });

  it('is left as it is when the server forbids the change', async () => {
    const { nats, before } = await afterFirstVersion({ durable: 'runner' });
    await nats.jsm.streams.update('JOBS', { consumer_limits: { max_ack_pending: 20_000 } });
    const controllers = [handler('jobs.run', { durable: 'runner', maxAckPending: 30_000 }, idle)];

    expect(await refusal(nats, { controllers })).toMatch(
      /^TestController\.handle: `maxAckPending` needs 30000 .* allows 20000/,
    );
    expect(await consumersOf(nats)).toMatchObject([{ created: before.created, config: before.config }]);
  });

  it.each<[string, Partial<ConsumerConfig>]>([
    ['is a push consumer', { ack_policy: 'explicit', deliver_subject: 'pushed' }],
    ["has the ack policy 'all'", { ack_policy: 'all' }],
    ['delivers headers only', { ack_policy: 'explicit', headers_only: true }],
  ])('is refused and kept when it exists and %s', async (flaw, config) => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', []);
    const before = await nats.jsm.consumers.add('JOBS', { durable_name: 'runner', ...config });

    const message = await refusal(nats, { controllers: [handler('jobs.run', { durable: 'runner' }, idle)] });

    expect(message).toContain(`the consumer runner ${flaw}`);
    expect(message).toContain('a new `durable`');
    expect(await nats.jsm.consumers.info('JOBS', 'runner')).toMatchObject({
      created: before.created,
      config: before.config,
    });
  });

  it.each([
    ['is missing', 'absent', /has no consumer absent\. Create it, or remove `bind`/],
    ['never delivers the subject', 'runner', /delivers jobs\.run, and so never jobs\.other\. Correct/],
  ])('is refused when it is bound and %s', async (_, durable, expected) => {
    const { nats } = await afterFirstVersion({ durable: 'runner' });

    expect(await refusal(nats, { controllers: [handler('jobs.other', { durable, bind: true }, idle)] })).toMatch(
      expected,
    );
    expect(await consumersOf(nats)).toMatchObject([{ config: { filter_subject: 'jobs.run' } }]);
  });
});
