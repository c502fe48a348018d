import type { Msg } from '@nats-io/transport-node';
import { idle, refusal } from '../startup/refusal';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { describeWith, itWithout } from '../support/server-features';
import { until } from '../support/wait';
import { allowing, APP_USER, startLeaf, V2_ACKS } from './domains-support';

const OTHERS = ['$JS.API.>', '$JS.hub.API.>', '$KV.>', '_NJS1.>'];
const STREAMS = ['JOBS', 'njs1-redrive-shop'];
const V1 = STREAMS.map((stream) => `$JS.ACK.${stream}.>`);
const V2 = STREAMS.map((stream) => `$JS.ACK.*.*.${stream}.>`);
const connection = APP_USER;
const plain = { connection, controllers: [handler('jobs.run', { durable: 'work' }, idle)] };

describeWith('v2Acks')('the two forms of ack subject', () => {
  it.each([
    ['v2', 'v2', V2_ACKS, V2],
    ['v2', 'v1', V2_ACKS, V1],
    ['v1', 'v2', '', V2],
  ])('a server that delivers %s gets every settlement from a user granted %s', async (_, __, flags, grants) => {
    const nats = await startNats(`${flags}\n${allowing([...OTHERS, ...grants])}`);
    const proxy = await startProxy(nats.server);
    let isBroken = true;
    const options = { durable: 'work', ackWait: '1s', retry: { attempts: 2, backoff: [1] } };
    const controller = handler('jobs.run', options, async (job) => {
      if (job === 'slow') await until(() => proxy.acks('+WPI').length > 0);
      if (job === 'bad' && isBroken) throw new Error('broken');
    });
    const app = await startApp(proxy, { connection, controllers: [controller] });

    await publishAll(nats, 'jobs.run', ['quick', 'bad', 'slow']);
    await deadLetters(app, 1);
    await allSettled(nats);
    isBroken = false;
    await app.admin.redrive({ consumer: 'work' });

    await until(async () => (await nats.jsm.streams.info('njs1-redrive-shop')).state.messages === 0);
    expect((await nats.jsm.consumers.info('JOBS', 'work')).delivered.consumer_seq).toBe(4);
    expect(app.errors).toEqual([]);
  });

  it('a user granted both acks in the form that was delivered', async () => {
    const nats = await startNats(`${V2_ACKS}\n${allowing([...OTHERS, ...V1, ...V2])}`);
    const proxy = await startProxy(nats.server);
    await startApp(proxy, plain);

    await publishAll(nats, 'jobs.run', [1]);

    await allSettled(nats);
    expect(proxy.acks('+ACK')).toMatchObject([
      { subject: expect.stringMatching(/^\$JS\.ACK\._\.\w{8}\.JOBS\.work\./) },
    ]);
  });

  it("a grant may name the domain and the account's hash", async () => {
    const config = `${V2_ACKS}\njetstream { domain: hub }`;
    const sample = await startNats(config);
    await publishAll(sample, 'jobs.run', [1]);
    await sample.jsm.consumers.add('JOBS', { durable_name: 'work', ack_policy: 'explicit' });
    const inbox = sample.nc.subscribe('sample', { max: 1 });
    sample.nc.publish('$JS.API.CONSUMER.MSG.NEXT.JOBS.work', '1', { reply: 'sample' });
    const { reply } = (await inbox[Symbol.asyncIterator]().next()).value as Msg;
    const nats = await startNats(`${config}\n${allowing([...OTHERS, `${reply!.split('.JOBS.')[0]}.JOBS.>`])}`);
    const { errors } = await startApp(nats, plain);

    await publishAll(nats, 'jobs.run', [1]);

    await allSettled(nats);
    expect(errors).toEqual([]);
  });

  it('a user granted neither is told both at start', async () => {
    expect(await refusal(await startNats(`${V2_ACKS}\n${allowing(OTHERS)}`), plain)).toContain(
      'publish to $JS.ACK.JOBS.work.> ($JS.ACK.*.*.JOBS.work.> with v2 ack subjects)',
    );
  });

  it("the grant is named if the other form cannot be built, because the hub's account has another name", async () => {
    const hubConfig = 'accounts { CENTRAL { jetstream: enabled, users: [{ user: u, password: p }] } }\nno_auth_user: u';
    const { hub, leaf } = await startLeaf({ hubConfig, leafConfig: allowing([...OTHERS, ...V2]) });
    const { errors } = await startApp(leaf, { ...plain, jetstream: { domain: 'hub' }, shutdownTimeout: 1 });

    await publishAll(hub, 'jobs.run', [1]);

    await until(() => errors.some(({ message }) => message.includes('may not publish to $JS.ACK.JOBS.work.>')));
  });
});

itWithout('v2Acks')('a server with only v1 ack subjects refuses a user granted only v2 at start', async () => {
  expect(await refusal(await startNats(allowing([...OTHERS, ...V2])), plain)).toContain('$JS.ACK.JOBS.work.>');
});
