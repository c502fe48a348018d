import { randomUUID } from 'node:crypto';
import { CloudEvent, HTTP } from 'cloudevents';
import { Codecs } from 'nest-jetstream';
import { addEffect, MODES, startBoth, startSqlApp, stored, txHandler } from '../sql/support';
import { allSettled, deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { until } from '../support/wait';
import { send } from './publish-raw';

const cloudEvents = Codecs.cloudEvents();

describe('CloudEvents', () => {
  const attributes = {
    source: 'https://shop.example/orders',
    type: 'order.placed',
    time: '2026-01-02T03:04:05.000Z',
    tenant: 'acme',
  };
  const bytes = Uint8Array.of(0, 255);
  const events = [
    new CloudEvent<unknown>({ ...attributes, id: 'json', datacontenttype: 'application/json', data: { total: 5 } }),
    new CloudEvent<unknown>({ ...attributes, id: 'text', datacontenttype: 'text/plain', data: 'é' }),
    new CloudEvent<unknown>({ ...attributes, id: 'bytes', datacontenttype: 'application/octet-stream', data: bytes }),
  ];
  const expected = events.map(({ id, data }) => ({
    ...attributes,
    id,
    data: data === bytes ? Buffer.from(bytes) : data,
  }));
  const ids = events.map(({ id }) => `${attributes.source} ${id}`);

  async function startReading() {
    const nats = await startNats();
    const seen: { event: unknown; id: string }[] = [];
    const options = { codec: cloudEvents, idempotency: true, concurrency: 1 };
    const app = await startApp(nats, {
      controllers: [handler('jobs.*.run', options, (event, { id }) => seen.push({ event, id }))],
    });
    return { nats, app, seen };
  }

  it.each(['binary', 'structured'] as const)(
    'from the SDK in %s mode run once each, whatever the case of their headers',
    async (mode) => {
      const { nats, app, seen } = await startReading();

      for (const each of [mode, mode === 'binary' ? 'structured' : 'binary'] as const) {
        for (const { headers, body } of events.map((event) => HTTP[each](event))) {
          const shouted = Object.entries(headers).map(([name, value]) => [name.toUpperCase(), value]);
          await send(nats, body as string, { ...Object.fromEntries(shouted), 'Nats-Msg-Id': randomUUID() });
        }
      }

      await allSettled(nats);
      expect(seen).toMatchObject(expected.map((event, index) => ({ event, id: ids[index] })));
      expect(await app.admin.listDeadLetters()).toEqual([]);
    },
  );

  it.each(['binary', 'structured'] as const)(
    'are read by the SDK in %s mode, and stored once for each source and id',
    async (mode) => {
      const nats = await startNats();
      const { publisher } = await startApp(nats, { codec: Codecs.cloudEvents({ mode }) });

      for (const event of [...events, ...events, events[0]!.cloneWith({ source: '/other' })])
        await publisher.publish('jobs.run', event);

      const messages = await stored(nats, 'JOBS');
      expect(messages.map(({ header }) => header.get('Nats-Msg-Id'))).toEqual([...ids, '/other json']);
      expect(messages[0]!.header.has('ce-id')).toBe(mode === 'binary');
      const read = messages.slice(0, 3).map((message, index) => {
        const headers = Object.fromEntries([...message.header].map(([name, [value]]) => [name, value]));
        const body = mode === 'binary' && index === 2 ? Buffer.from(message.data) : message.string();
        const event = HTTP.toEvent({ headers, body }) as CloudEvent<unknown>;
        event.validate();
        return { ...event, data: index === 2 ? Buffer.from(event.data as Uint8Array) : event.data };
      });
      expect(read).toMatchObject(expected);
    },
  );

  it('have their header values percent-encoded, and are read as older senders write them too', async () => {
    const { nats, app, seen } = await startReading();
    const core = { specversion: '1.0', source: '/a', type: 't' };
    const inHeaders = { 'Ce-Specversion': '1.0', 'Ce-Source': '/a', 'Ce-Type': 't' };

    await app.publisher.publish('jobs.a.run', { ...core, id: 'a "5%" €😀' }, { codec: cloudEvents });
    await send(nats, '1', { ...inHeaders, 'Ce-Id': '"a \\"b\\" 5% %c3%a9"' });
    await send(nats, `\uFEFF${JSON.stringify({ ...core, id: 'no headers' })}\r\n`);

    await allSettled(nats);
    expect((await stored(nats, 'JOBS'))[0]!.header.get('ce-id')).toBe('a%20%225%25%22%20%E2%82%AC%F0%9F%98%80');
    expect(seen).toMatchObject([
      { event: { id: 'a "5%" €😀' } },
      { event: { id: 'a "b" 5% é', data: 1 } },
      { event: { id: 'no headers' }, id: '/a no%20headers' },
    ]);
  });

  it('that are none become dead letters that say why', async () => {
    const { nats, app } = await startReading();
    const core = { specversion: '1.0', source: '/a', type: 't', id: '1' };

    for (const body of [{ ...core, id: undefined }, [core], { ...core, data_base64: '!' }])
      await send(nats, JSON.stringify(body));
    await send(nats, '', { 'ce-specversion': '1.0', 'ce-id': '%C0%A0' });

    const letters = (await deadLetters(app, 4)).sort((a, b) => a.sequence - b.sequence);
    expect(letters).toMatchObject(
      ['`id` must be', 'a batch', 'not Base64', 'ce-id is not percent-encoded'].map((text) => ({
        reason: 'undecodable',
        error: { message: expect.stringContaining(text) },
      })),
    );
  });

  describeOnPostgres('with a database', () => {
    it.each(MODES)('commit once with transactional %s, and leave through the outbox', async (transactional) => {
      const { nats, db } = await startBoth();
      const run = txHandler('jobs.*.run', { transactional, codec: cloudEvents }, async ({ payload, tx, outbox }) => {
        await addEffect(tx, payload.data.total);
        await outbox.publish(tx, 'out.done', { source: '/shop', type: 'done' }, { codec: cloudEvents, id: payload.id });
      });
      await startSqlApp(nats, db, { controllers: [run] });

      for (const { headers, body } of [HTTP.structured(events[0]!), HTTP.binary(events[0]!)])
        await send(nats, body as string, headers);

      await allSettled(nats);
      await until(async () => (await db.count('njs_staged')) === 0 && (await stored(nats)).length > 0);
      expect(await db.count('effects')).toBe(1);
      expect(await db.count(`njs_inbox where message_id = '${ids[0]}'`)).toBe(1);
      expect((await stored(nats))[0]!.header.get('Nats-Msg-Id')).toBe('/shop json');
    });
  });
});
