import { decode, encode } from '@msgpack/msgpack';
import { EventPattern, MessagePattern, Transport } from '@nestjs/microservices';
import { Codecs, jetStreamAsyncApi, JetStreamHandler, JetStreamModule } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';
import { appModule, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { accepts, channelOf, controllerWith, documentOf, messageOf, messagesOf, operationsOf } from './support';

const Placed = defineMessage('jobs.{orderId}.placed', {
  schema: z.object({ total: z.number() }),
  description: 'A customer has ordered.',
});
const Paid = defineMessage('jobs.{orderId}.paid', { schema: z.object({ by: z.string() }) });

const addressesOf = (document: any, method: string) =>
  operationsOf(document, method).map((operation) => channelOf(document, operation).address);

it('describes what a service receives and sends', async () => {
  const { document, warnings } = await documentOf(
    { charge: JetStreamHandler(Placed, { durable: 'charge', idempotency: true }) },
    { sends: [Paid, Paid], jetstream: { domain: 'hub' } },
  );

  const [placed, paid] = ['jobs._orderId.placed', 'jobs._orderId.paid'];
  const on = (id: string) => ({
    channel: { $ref: `#/channels/${id}` },
    messages: [{ $ref: `#/channels/${id}/messages/${id}` }],
  });
  expect(warnings).toEqual([]);
  expect(document).toMatchObject({
    asyncapi: '3.0.0',
    info: { title: 'shop', version: '1.0.0' },
    'x-jetstream': { service: 'shop', domain: 'hub' },
  });
  expect(document.operations).toEqual({
    'receive.charge': {
      action: 'receive',
      title: 'Jobs.charge',
      'x-jetstream': { subject: Placed.template, stream: 'JOBS', consumer: 'charge', codec: 'json', idempotency: true },
      ...on(placed),
    },
    [`send.${paid}`]: { action: 'send', 'x-jetstream': { stream: 'JOBS', codec: 'json' }, ...on(paid) },
  });
  expect(document.channels[placed]).toMatchObject({
    address: Placed.template,
    'x-jetstream': { subject: 'jobs.*.placed' },
  });
  expect(document.components.messages[placed]).toEqual({
    title: Placed.template,
    description: 'A customer has ordered.',
    contentType: 'application/json',
    payload: { $ref: `#/components/schemas/${placed}` },
  });
});

describe('a subject', () => {
  it.each([
    ['jobs.*.done.>', 'jobs.{token2}.done.{rest}'],
    ['jobs.*.{token2}.{rest}.>', 'jobs.{token2_}.{token2}.{rest}.{rest_}'],
    ['jobs.{$a}.{_a}', 'jobs.{_a_}.{_a}'],
    ['jobs.größe.订单', 'jobs.größe.订单'],
    ['jobs.why?', null],
    ['jobs.#1.{id}', null],
  ])('%s has the address %s', async (subject, address) => {
    const { document } = await documentOf({ run: JetStreamHandler(subject) });

    expect(addressesOf(document, 'run')).toEqual([address]);
  });

  it('from an object pattern has no address, because its braces are no parameters', async () => {
    const { document } = await documentOf(
      { event: EventPattern({ on: 'sale' }), sum: MessagePattern({ cmd: 'sum' }) },
      { eventPatterns: true },
    );

    expect(['event', 'sum'].map((method) => channelOf(document, operationsOf(document, method)[0]))).toMatchObject([
      { address: null, 'x-jetstream': { subject: '{"on":"sale"}' } },
      { address: null, 'x-jetstream': { subject: '{"cmd":"sum"}' } },
    ]);
  });

  it('has ids of its own, which no other subject and no order of the methods changes', async () => {
    const subjects = [
      ...[
        'a.b',
        'a_b',
        'a-b',
        'a/b',
        'a~b',
        'a%2Fb',
        'A.b',
        'a.{b}',
        'a._b',
        'a.{$b}',
        'a.{_b}',
        'a.*',
        'a.-any',
        'a.>',
      ],
      ...['a.-all', 'a.{rest}', 'é', 'è', '😀', '\ud800', '\ud801', '-reply', '__proto__', 'constructor', '42', '$ref'],
    ];
    const methods = subjects.map((subject, n) => [`m${n}`, JetStreamHandler(subject, { durable: `ü${n}` })] as const);

    const { document } = await documentOf(Object.fromEntries(methods));

    const reversed = await documentOf(Object.fromEntries([...methods].reverse()));
    const few = await documentOf(Object.fromEntries(methods.filter((_, n) => n % 2)));
    expect(methods.map(([name]) => channelOf(document, operationsOf(document, name)[0]).title)).toEqual(subjects);
    expect(JSON.stringify(reversed.document)).toBe(JSON.stringify(document));
    expect(document).toMatchObject(few.document);
  });

  it('that is sent and has two handlers is one channel with one message', async () => {
    const { document } = await documentOf(
      { a: JetStreamHandler(Placed), b: JetStreamHandler(Placed, { durable: 'b' }) },
      { sends: [Placed] },
    );

    expect(Object.values<any>(document.operations).map(({ action }) => action)).toEqual(['receive', 'receive', 'send']);
    expect(Object.values<any>(document.channels).map(({ messages }) => Object.keys(messages))).toEqual([
      ['jobs._orderId.placed'],
    ]);
  });

  it('with different contracts has a message for each, and each operation has its own', async () => {
    const Other = defineMessage(Placed.template, { schema: z.object({ cents: z.number() }) });
    const Copy = defineMessage(Placed.template, { schema: Other.schema });

    const { document } = await documentOf(
      {
        first: JetStreamHandler(Placed),
        other: JetStreamHandler(Other, { durable: 'other' }),
        plain: JetStreamHandler(Placed.template, { durable: 'plain' }),
      },
      { sends: [Placed, Other, Copy] },
    );

    const [first, other, plain] = ['first', 'other', 'plain'].map((method) => messageOf(document, method));
    expect([first, other].map(({ payload }) => accepts(document, payload, { total: 1 }))).toEqual([true, false]);
    expect([first, other].map(({ payload }) => accepts(document, payload, { cents: 1 }))).toEqual([false, true]);
    expect(plain).not.toHaveProperty('payload');
    expect(messagesOf(document, document.operations['send.jobs._orderId.placed'])).toHaveLength(2);
  });
});

describe('a handler', () => {
  it('with `messages` receives on the channel of each contract', async () => {
    const { document } = await documentOf({
      record: JetStreamHandler('jobs.{id}.*', { messages: [Placed, Paid], durable: 'record' }),
    });

    expect(addressesOf(document, 'record')).toEqual([Paid.template, Placed.template]);
    expect(operationsOf(document, 'record')).toMatchObject(
      Array(2).fill({ 'x-jetstream': { subject: 'jobs.{id}.*', consumer: 'record' } }),
    );
  });

  it('has its JetStream facts, and no stream that only a server could name', async () => {
    const { document } = await documentOf({
      byTokens: JetStreamHandler('jobs.{shop}.{kind}.{id}', { ordered: { key: ['id', 'shop'], versioned: true } }),
      byFunction: JetStreamHandler('jobs.f', { ordered: { key: () => 'a' }, transactional: true, stream: 'COPY' }),
      everywhere: JetStreamHandler('theirs.news', { broadcast: true }),
    });

    const factsOf = (method: string) => operationsOf(document, method)[0]['x-jetstream'];
    expect(factsOf('byTokens').ordered).toEqual({ key: ['shop', 'id'], partitions: 16, versioned: true });
    expect(factsOf('byFunction')).toMatchObject({ ordered: { key: null }, transactional: true, stream: 'COPY' });
    expect(factsOf('everywhere')).toEqual({ subject: 'theirs.news', codec: 'json', broadcast: true });
  });

  it('is left out with `consume: false`, with a warning', async () => {
    const { document, warnings } = await documentOf(
      { run: JetStreamHandler(Placed), ask: MessagePattern('ask') },
      { consume: false, sends: [Paid] },
    );

    expect(Object.keys(document.operations)).toEqual(['send.jobs._orderId.paid']);
    expect(warnings).toEqual([expect.stringContaining('`consume: false`')]);
  });

  it('of a named connection is in the document of that connection', async () => {
    const eu = JetStreamModule.forRoot({ name: 'eu', service: 'europe', connection: { port: 2 }, sends: [Paid] });
    const methods = {
      here: JetStreamHandler(Placed, { durable: 'here' }),
      there: JetStreamHandler(Placed, { durable: 'there', connection: 'eu' }),
    };

    const { document: main } = await documentOf(methods, { imports: [eu] });
    const { document: named } = await documentOf(methods, { imports: [eu] }, { connection: 'eu' });

    expect(Object.keys(main.operations)).toEqual(['receive.here']);
    expect(Object.keys(named.operations)).toEqual(['receive.there', 'send.jobs._orderId.paid']);
    expect(named).toMatchObject({ info: { title: 'europe' }, servers: { nats: { host: '127.0.0.1:2' } } });
  });
});

describe('a request', () => {
  const Quote = defineMessage('prices.{sku}', { schema: z.object({ amount: z.number() }) });

  it('has its queue group, and messages that match what a running service reads and replies', async () => {
    const nats = await startNats();
    const methods = { quote: MessagePattern(Quote, { queue: 'pricing' }) };
    await startApp(nats, { controllers: [controllerWith(methods)] });
    const envelope = { pattern: 'prices.mug', data: { amount: 1 }, id: 'a' };

    const { document } = await documentOf(methods);

    const [operation] = operationsOf(document, 'quote');
    const matching = (body: unknown) => messagesOf(document, operation).map((m) => accepts(document, m.payload, body));
    const [enveloped, plain] = messagesOf(document, operation.reply);
    const ask = (body: unknown) => nats.nc.request('prices.mug', JSON.stringify(body));
    expect(operation).toMatchObject({ action: 'receive', bindings: { nats: { queue: 'pricing' } } });
    expect(addressesOf(document, 'quote')).toEqual(['prices.{sku}']);
    expect([{ amount: 1 }, envelope, { ...envelope, data: {} }].map(matching)).toEqual([
      [true, false],
      [false, true],
      [false, false],
    ]);
    for (const body of [envelope, { ...envelope, data: {} }]) {
      expect(accepts(document, enveloped.payload, (await ask(body)).json())).toBe(true);
    }
    expect((await ask({})).headers!.keys()).toEqual(Object.keys(plain.headers.properties));
  });

  it('is left out if this transport cannot serve it', async () => {
    const methods = {
      kafka: MessagePattern('kafka', Transport.KAFKA),
      broken: MessagePattern('a b'),
      ask: MessagePattern('ask'),
    };

    const { document, warnings } = await documentOf(methods);

    expect(Object.keys(document.operations)).toEqual(['serve.ask']);
    expect(document.operations['serve.ask'].bindings.nats.queue).toBe('shop');
    expect(warnings).toEqual([expect.stringMatching(/^Jobs.broken is left out.*whitespace/)]);
    expect((await documentOf(methods, { requests: false })).document.channels).toEqual({});
  });
});

describe('a codec', () => {
  const messagePack = { encode: (payload: unknown) => encode(payload), decode: (data: Uint8Array) => decode(data) };
  const Event = defineMessage('jobs.event', {
    schema: z.object({ type: z.string(), data: z.object({ total: z.number() }) }).meta({ id: 'Event' }),
  });
  const event = { type: 'sold', data: { total: 1 } };

  it.each([
    ['json', Codecs.json, 'application/json'],
    ['text', Codecs.text, 'text/plain'],
    ['bytes', Codecs.bytes, 'application/octet-stream'],
    ['custom', messagePack, undefined],
    ['custom', { ...Codecs.json, encode: messagePack.encode }, undefined],
  ])('gives the format %s', async (format, codec, contentType) => {
    const { document } = await documentOf({ run: JetStreamHandler('jobs.run', { codec }) });

    expect(operationsOf(document, 'run')[0]['x-jetstream'].codec).toBe(format);
    expect(messageOf(document, 'run').contentType).toBe(contentType);
  });

  it.each([
    ['nestEnvelope', Codecs.nestEnvelope],
    ['cloudEventsBinary', Codecs.cloudEvents({ source: '/shop' })],
    ['cloudEventsStructured', Codecs.cloudEvents({ source: '/shop', mode: 'structured' })],
  ])('of the format %s has a message that matches what is stored', async (format, codec) => {
    const nats = await startNats();
    await (await startApp(nats, { codec })).publisher.publish(Event.subject(), event);
    const stored = (await nats.jsm.streams.getMessage('JOBS', { seq: 1 }))!;
    const headers = Object.fromEntries(stored.header.keys().map((name) => [name, stored.header.get(name)]));

    const { document } = await documentOf({}, { codec, sends: [Event] });

    const operation = document.operations['send.jobs.event'];
    const [message] = messagesOf(document, operation);
    expect(operation['x-jetstream'].codec).toBe(format);
    expect(message.contentType).toBe(headers['Content-Type'] ?? 'application/json');
    expect(accepts(document, message.headers ?? {}, headers)).toBe(true);
    expect(accepts(document, message.payload, stored.json())).toBe(true);
    expect(accepts(document, message.payload, JSON.parse(stored.string().replace('total', 'other')))).toBe(false);
  });

  it('in `defaults` applies to what is received, and not to what is sent', async () => {
    const { document } = await documentOf(
      { run: JetStreamHandler(Placed, { durable: 'run' }) },
      { defaults: { codec: Codecs.nestEnvelope }, sends: [Placed] },
    );

    expect(Object.values<any>(document.operations).map((each) => each['x-jetstream'].codec)).toEqual([
      'nestEnvelope',
      'json',
    ]);
    expect(Object.keys(document.components.messages)).toHaveLength(2);
  });
});

it('has each server of a comma-separated list', async () => {
  const { document } = await documentOf({}, { connection: { servers: 'nats://u:secret@a:1, nats://b' } });

  expect(Object.values<any>(document.servers).map(({ host }) => host)).toEqual(['a:1', 'b:4222']);
});

it('has the hosts of the servers, and no credential', async () => {
  const servers = [
    'nats://secret:secret@a.example:1',
    'tls://secret@b.example',
    'secret:se@cret@[::1]:3',
    'nats://c.example:4/secret?token=secret',
    'nats://secret/secret@d.example:5',
    'nats://e.example:6?token=a@secret',
  ];

  const { document, warnings } = await documentOf(
    {},
    { connection: { servers, user: 'secret', pass: 'secret', token: 'secret', tls: { key: 'secret' } } },
  );

  expect(Object.values<any>(document.servers).map(({ host }) => host)).toEqual([
    'a.example:1',
    'b.example:4222',
    '[::1]:3',
    'c.example:4',
  ]);
  expect(warnings).toEqual([5, 6].map((n) => expect.stringContaining(`Address ${n} of \`connection.servers\``)));
  expect(JSON.stringify([document, warnings])).not.toContain('cret');
});

describe('the options', () => {
  const { AppModule } = appModule({ url: '127.0.0.1:1' });

  it('set the title, the version and the description', async () => {
    const info = { title: 'The shop', version: '2.1', description: 'It sells.' };

    expect((await documentOf({}, {}, info)).document.info).toEqual(info);
  });

  it('can turn a warning into a failure', async () => {
    const sends = [defineMessage('jobs.dated', { schema: z.date() })];
    const onWarning = (message: string) => {
      throw new Error(message);
    };

    await expect(documentOf({}, { sends }, { onWarning })).rejects.toThrow(/^The payload of jobs.dated is left out/);
  });

  it.each([
    [AppModule, { version: 2 }, '`version` must be a non-empty string, but it is 2.'],
    [AppModule, { titel: 'a' }, '`titel` is not an option. The options are: title'],
    [AppModule, { connection: 'us' }, "`connection` is 'us', but no JetStreamModule has that `name`"],
    [undefined, {}, 'takes the root module'],
    [class Empty {}, {}, 'does not import JetStreamModule'],
  ])('are refused with their cause: %p, %j', async (source: any, options: any, message) => {
    await expect(jetStreamAsyncApi(source, options)).rejects.toMatchObject({
      name: 'JetStreamConfigurationError',
      message: expect.stringContaining(message),
    });
  });
});
