import { decode, encode } from '@msgpack/msgpack';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { type Codec, Codecs, type JetStreamContext, NonRetryableError } from 'nest-jetstream';
import { lastValueFrom } from 'rxjs';
import { startHarness } from '../harness/start';
import { stored } from '../sql/support';
import { refusal } from '../startup/refusal';
import { deadLetters, handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { send } from './publish-raw';

const messagePack: Codec = { encode: (payload) => encode(payload), decode: (data) => decode(data) };
const cloudEvents = Codecs.cloudEvents();
const idle = () => {};

describe("a codec of the user's own", () => {
  it('reads for shared, batch and ordered handlers, and again after a redrive', async () => {
    const nats = await startNats();
    const seen: Record<string, unknown> = {};
    let isBroken = true;
    const run = (name: string) => (payload: unknown) => {
      if (isBroken) throw new NonRetryableError(JSON.stringify(payload));
      seen[name] = payload;
    };
    const key = (job: any) => job.key;
    const app = await startApp(nats, {
      codec: messagePack,
      controllers: [
        handler('jobs.run', { durable: 'shared' }, run('shared')),
        handler('jobs.run', { durable: 'batch', batch: { size: 1, wait: 1 } }, run('batch')),
        handler('jobs.run', { durable: 'parks', ordered: { key } }, run('parks')),
        handler('jobs.run', { durable: 'skips', ordered: { key, onExhausted: 'skip' } }, run('skips')),
      ],
    });
    const job = { key: 'a' };

    await app.publisher.publish('jobs.run', job);

    expect(decode((await stored(nats, 'JOBS'))[0]!.data)).toEqual(job);
    for (const { error } of await deadLetters(app, 4)) expect(error.message).toContain('{"key":"a"}');
    isBroken = false;
    for (const consumer of ['shared', 'batch', 'parks', 'skips']) await app.admin.redrive({ consumer });
    await until(() => Object.keys(seen).length === 4);
    expect(seen).toEqual({ shared: job, batch: [job], parks: job, skips: job });
  });

  it('makes what it cannot read a dead letter with its bytes intact', async () => {
    const nats = await startNats();
    const app = await startApp(nats, {
      defaults: { codec: messagePack },
      controllers: [
        handler('jobs.*.run', { durable: 'shared' }, idle),
        handler('jobs.*.run', { durable: 'ordered', ordered: { key: (job: any) => job.key } }, idle),
      ],
    });

    await send(nats, Uint8Array.of(0xc1, 0));

    for (const letter of await deadLetters(app, 2)) {
      expect(letter).toMatchObject({
        reason: 'undecodable',
        attempts: 1,
        error: { message: expect.stringContaining('0xc1') },
      });
      expect([...letter.data]).toEqual([0xc1, 0]);
    }
  });

  it('is refused at start if it is none', async () => {
    const nats = await startNats();
    const slow = { ...messagePack, decode: async () => 1 };

    expect(await refusal(nats, { controllers: [handler('jobs.run', { codec: slow }, idle)] })).toMatch(
      /TestController\.handle: `codec` must be an object with the synchronous methods/,
    );
    expect(await refusal(nats, { codec: 'text' as never })).toContain('JetStreamModule: `codec` must be');
    expect(() => Codecs.cloudEvents({ mode: 'batch' as never })).toThrow('`mode` must be one of');
  });
});

describe('the codec of a publish', () => {
  it("goes before its batch's, which goes before the module's", async () => {
    const nats = await startNats();
    const { publisher } = await startApp(nats, { codec: Codecs.nestEnvelope });

    await publisher.publish('jobs.run', 'a');
    await publisher.publish('jobs.run', 'b', { codec: Codecs.json });
    await publisher.publishMany(
      [
        { subject: 'jobs.run', data: 'é' },
        { subject: 'jobs.run', data: Buffer.from('d'), codec: Codecs.bytes },
      ],
      { codec: Codecs.text },
    );

    const bodies = (await stored(nats, 'JOBS')).map((message) => message.string());
    expect(bodies).toEqual(['{"pattern":"jobs.run","data":"a"}', '"b"', 'é', 'd']);
  });

  it('fails the publish when it cannot write the payload', async () => {
    const nats = await startNats();
    const { publisher } = await startApp(nats);
    const event = { source: '/a', type: 't' };

    for (const [payload, options, reason] of [
      [{}, { codec: Codecs.text }, 'takes a string'],
      ['a', { codec: Codecs.bytes }, 'takes a Uint8Array'],
      [() => 1, { codec: messagePack }, 'Unrecognized object'],
      [1, { codec: { ...messagePack, encode: () => 'a' as never } }, 'must return a Uint8Array'],
      [1, { codec: { ...messagePack, identify: () => 'a\nb' } }, '`codec.identify()` must be'],
      [{ total: 5 }, { codec: cloudEvents }, '`source` must be a non-empty string'],
      [{ ...event, orderId: '1' }, { codec: cloudEvents }, 'belong in `data`'],
      [{ ...event, id: '1' }, { codec: cloudEvents, id: '2' }, 'Give only one'],
      [{ ...event, datacontenttype: 'text/csv', data: {} }, { codec: cloudEvents }, 'a string or bytes'],
    ] as const) {
      await expect(publisher.publish('jobs.run', payload, options)).rejects.toMatchObject({
        name: 'PublishError',
        code: 'invalid',
        message: expect.stringContaining(reason),
      });
    }
    expect(await stored(nats, 'JOBS')).toEqual([]);
  });
});

describe('a payload from another service', () => {
  it('arrives unchanged although its keys are data, pattern, response or id', async () => {
    const nats = await startNats();
    const [plain, migrating]: unknown[][] = [[], []];
    const foreign = [
      { data: 1 },
      { id: 'a', data: { n: 1 } },
      { id: 'a', response: 1, err: null, isDisposed: true },
      { pattern: 'striped', data: 1 },
      { pattern: 'jobs.run', data: 1, response: 2 },
    ];
    await startApp(nats, {
      controllers: [
        handler('jobs.run', { durable: 'plain' }, (payload) => plain!.push(payload)),
        handler('jobs.run', { durable: 'migrating', codec: Codecs.nestEnvelope }, (each) => migrating!.push(each)),
      ],
    });
    const client = ClientProxyFactory.create({ transport: Transport.NATS, options: { servers: [nats.url] } });
    onCleanup(() => client.close());

    await publishAll(nats, 'jobs.run', foreign);
    await lastValueFrom(client.emit('jobs.run', { from: 'nest' }), { defaultValue: undefined });

    await until(() => plain!.length + migrating!.length === 12);
    expect(plain).toEqual([...foreign, { pattern: 'jobs.run', data: { from: 'nest' } }]);
    expect(migrating).toEqual([...foreign, { from: 'nest' }]);
  });
});

describe('in the test harness', () => {
  it("a handler's codec goes before the module's, and cannot spoil the dead letter", async () => {
    const seen: unknown[] = [];
    const harness = await startHarness({
      codec: Codecs.text,
      controllers: [
        handler('jobs.text', {}, (text) => seen.push(text)),
        handler('jobs.bytes', { codec: Codecs.bytes }, (bytes: Buffer) => {
          seen.push([...bytes]);
          bytes.fill(0);
          throw new NonRetryableError('no');
        }),
      ],
    });

    await harness.publish('jobs.text', '{é');
    await harness.publish('jobs.bytes', 200, { codec: messagePack });

    expect(seen).toEqual(['{é', [0xcc, 200]]);
    expect([...harness.deadLetters()[0]!.data]).toEqual([0xcc, 200]);
    expect(harness.published('jobs.text')).toMatchObject([{ data: '{é' }]);
    expect(harness.published('jobs.bytes', { codec: messagePack })).toMatchObject([{ data: 200 }]);
  });

  it("a CloudEvent takes on no attribute from another's headers", async () => {
    const received: JetStreamContext[] = [];
    const harness = await startHarness({
      codec: Codecs.cloudEvents({ source: '/shop' }),
      controllers: [handler('jobs.run', {}, (_, ctx) => received.push(ctx))],
    });

    const first = await harness.publish('jobs.run', { type: 'a', tenant: 'acme', data: 1 }, { id: '1' });
    await harness.publish('jobs.next', { type: 'b' }, { id: '2', headers: received[0]!.headers });

    expect(first).toMatchObject([{ status: 'acked', id: '/shop 1' }]);
    expect(harness.published('jobs.next')[0]!.data).toEqual({
      specversion: '1.0',
      source: '/shop',
      id: '2',
      type: 'b',
    });
  });
});
