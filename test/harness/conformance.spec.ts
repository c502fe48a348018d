// What the transport relies on, checked on a real server and on the in-memory broker, so that the two cannot drift.
import type { Broker, Message, NewConsumer, NewStream } from '../../lib/broker/broker';
import { expectSubjectSequence, headersFrom } from '../../lib/broker/headers';
import { KeyValue } from '../../lib/broker/key-value';
import { NatsBroker } from '../../lib/broker/nats/nats-broker';
import { ManualClock } from '../../lib/testing/manual-clock';
import { MemoryBroker } from '../../lib/testing/memory/memory-broker';
import { schedule } from '../../lib/testing/memory/memory-schedules';
import { MemoryServer } from '../../lib/testing/memory/memory-server';
import type { MemoryMessage } from '../../lib/testing/memory/memory-stream';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { itWith } from '../support/server-features';
import { range, sleep, until } from '../support/wait';

const bytes = (text: string) => Buffer.from(text);
const withId = (id: string) => headersFrom([['Nats-Msg-Id', [id]]]);

/** Fires schedules as the harness's server does, without its stand-in streams. */
class TimedServer extends MemoryServer {
  protected override stored(message: MemoryMessage) {
    schedule(message, this.existing(message.stream), this.clock, (...due) => this.store(...due));
    super.stored(message);
  }
}

async function onServer() {
  const broker: Broker = new NatsBroker({ servers: (await startNats()).url });
  return { broker, now: () => performance.now(), pass: (millis: number) => sleep(millis) };
}

async function inMemory() {
  const clock = new ManualClock(Date.now());
  const pass = async (millis: number) => {
    const target = clock.now() + millis;
    do await sleep(1);
    while (clock.step(target));
  };
  return { broker: new MemoryBroker(() => new TimedServer(clock)) as Broker, now: () => clock.now(), pass };
}

describe.each([
  ['a real server', onServer],
  ['the in-memory broker', inMemory],
])('%s', (_, make) => {
  async function start(config: Partial<NewStream> = {}) {
    const { broker, now, pass } = await make();
    await broker.connect({ connected() {}, disconnected() {}, failed() {} });
    onCleanup(() => broker.close());
    await broker.createStream({ name: 'S', subjects: ['s.>'], ...config });
    const eventually = <T>(condition: () => T | Promise<T>) =>
      until(async () => (await condition()) || (await pass(10), false));

    const consume = async (options: Partial<NewConsumer> = {}, stream = 'S') => {
      const state = await broker.createConsumer(stream, {
        durable_name: 'c',
        ack_policy: 'explicit',
        ...options,
      });
      const got: Message[] = [];
      const at: number[] = [];
      const feed = broker.consume(state, {
        bytes: { own: 2 ** 24, requested: 0, borrow: (_, most, granted) => (granted(most), () => {}), freed() {} },
        unsettled: () => [],
        demand: (requested) => 100 - requested,
        receive: (message) => void (got.push(message), at.push(now())),
        ...{ interrupted() {}, resumed() {}, settlementFailed() {}, repair: async () => {} },
      });
      onCleanup(() => feed.close());
      const seen = () => got.map(({ sequence, deliveryCount }) => `${sequence}#${deliveryCount}`);
      return { feed, got, at, seen, receives: (count: number) => eventually(() => got.length >= count) };
    };
    const publish = async (...subjects: string[]) => {
      for (const subject of subjects) await broker.publish(subject, bytes(subject));
    };
    return { broker, now, pass, eventually, consume, publish };
  }

  it('stores a message whole, with the same identity when read and when delivered', async () => {
    const { broker, consume } = await start();
    const ack = await broker.publish('s.a', bytes('body'), headersFrom([['Tag', [' one ', 'twö']]]));
    const { got, receives } = await consume();
    await receives(1);

    const stored = (await broker.read('S', { seq: 1 }))!;
    expect(ack).toEqual({ stream: 'S', sequence: 1, duplicate: false });
    expect(stored.storedAt).toMatch(/^\d{19}$/);
    for (const message of [stored, got[0]!]) {
      const { stream, subject, storedAt, data, headers } = message;
      expect([stream, subject, storedAt, Buffer.from(data).toString(), headers.values('Tag')]).toEqual([
        'S',
        's.a',
        stored.storedAt,
        'body',
        ['one', 'twö'],
      ]);
    }
  });

  it('keeps one message for each id within the duplicate window', async () => {
    const { broker, eventually } = await start({ duplicate_window: 500e6 });
    await broker.publish('s.a', bytes(''), withId('x'));
    expect(await broker.publish('s.b', bytes(''), withId('x'))).toEqual({
      stream: 'S',
      sequence: 1,
      duplicate: true,
    });
    await eventually(async () => (await broker.publish('s.b', bytes(''), withId('x'))).sequence === 2);
  });

  it('refuses alike', async () => {
    const { broker, publish } = await start({ max_msg_size: 200 });
    await publish('s.a');
    const refusals = await Promise.all(
      [
        broker.publish('nowhere', bytes('')),
        broker.publish('s.a', Buffer.alloc(201)),
        broker.publish('s.a', Buffer.alloc(broker.maxPayload + 1)),
        broker.publish('s.a', bytes(''), expectSubjectSequence(0)),
        broker.read('NONE', { seq: 1 }),
        broker.createStream({ name: 'T', subjects: ['s.*'] }),
        broker.updateStream({ name: 'S', storage: 'memory' }),
      ].map((call: Promise<unknown>) =>
        call.catch(({ failure, code }) => ([10054, 10059, 10071].includes(code) ? code : failure)),
      ),
    );
    expect(refusals).toEqual(['no-responders', 10054, 'refused', 10071, 10059, 'refused', 'refused']);
    expect([await broker.stream('NONE'), await broker.consumer('S', 'none')]).toEqual([undefined, undefined]);
  });

  it('finds streams and messages by subject, and removes messages', async () => {
    const { broker, publish } = await start();
    await publish('s.a', 's.b.x', 's.a', 's.c.x');
    await broker.remove('S', 2);
    await broker.remove('S', 2);

    const queries = [
      { last_by_subj: 's.a' },
      { last_by_subj: 's.*.x' },
      { next_by_subj: 's.*.x', seq: 1 },
      { next_by_subj: 's.a', seq: 4 },
      { seq: 2 },
    ];
    const found = await Promise.all(queries.map((query) => broker.read('S', query)));
    expect(found.map((message) => message?.sequence)).toEqual([3, 4, 4, undefined, undefined]);
    expect([await broker.streamsFor('*.a'), await broker.streamsFor('t.>')]).toEqual([['S'], []]);
  });

  it('serves a key-value bucket with compare-and-set and expiry', async () => {
    const { broker, eventually } = await start();
    const bucket = new KeyValue<string>(broker, 'b');
    await broker.createStream(bucket.streamConfig(1000));

    const revisions = [
      await bucket.replace('k', 'one', 0),
      await bucket.replace('k', 'two', 0),
      await bucket.replace('k', 'three', 1),
    ];

    expect(revisions).toEqual([1, undefined, 2]);
    expect(await bucket.get('k')).toMatchObject({ value: 'three', revision: 2 });
    expect(await broker.read(bucket.stream, { seq: 1 })).toBeUndefined();
    await eventually(async () => !(await bucket.get('k')));
    expect(await bucket.replace('k', 'again', 0)).toBe(3);
  });

  it.each([
    [{ filter_subject: 's.b' }, ['2#1', '4#1']],
    [{ deliver_policy: 'new' as const }, ['4#1']],
    [{ deliver_policy: 'by_start_sequence' as const, opt_start_seq: 3 }, ['3#1', '4#1']],
    [
      { deliver_policy: 'by_start_time' as const, opt_start_time: '2020-01-01T00:00:00Z' },
      ['1#1', '2#1', '3#1', '4#1'],
    ],
  ])('delivers in order from %j', async (options, expected) => {
    const { consume, publish, eventually } = await start();
    await publish('s.a', 's.b', 's.a');
    const { seen } = await consume(options);
    await publish('s.b');
    await eventually(() => seen().includes('4#1'));
    expect(seen()).toEqual(expected);
  });

  it('redelivers what is not settled, after the ack wait or the delay, and nothing that is', async () => {
    const { consume, publish, now, broker, eventually } = await start();
    await publish('s.acked', 's.terminated', 's.delayed', 's.returned', 's.ignored');
    const { feed, got, at, seen, receives } = await consume({ ack_wait: 1500e6 });
    await receives(5);

    const settledAt = now();
    feed.finish(got[0]!, 'ack');
    feed.finish(got[1]!, 'terminate');
    feed.retry(got[2]!, 500);
    feed.retry(got[3]!, 0);
    await receives(8);

    expect(seen().slice(5, 8).sort()).toEqual(['3#2', '4#2', '5#2']);
    expect(at[seen().indexOf('3#2')]! - settledAt).toBeGreaterThanOrEqual(495);
    await eventually(async () => (await broker.consumer('S', 'c'))!.settledUpTo === 2);
  });

  it('holds a message for as long as it is extended', async () => {
    const { consume, publish, pass } = await start();
    await publish('s.a');
    const { feed, got, seen, receives } = await consume({ ack_wait: 800e6 });
    await receives(1);

    for (let n = 0; n < 12; n++) {
      feed.extend(got[0]!);
      await pass(100);
    }

    expect(seen()).toEqual(['1#1']);
    await receives(2);
  });

  it('counts a message that waits for its retry against max_ack_pending', async () => {
    const { consume, publish } = await start();
    await publish('s.a', 's.b');
    const { feed, got, seen, receives } = await consume({ max_ack_pending: 1 });
    await receives(1);
    feed.retry(got[0]!, 100);
    await receives(2);
    feed.finish(got[1]!, 'ack');
    await receives(3);
    expect(seen()).toEqual(['1#1', '1#2', '2#1']);
  });

  it('removes what is acked from a work queue, which takes no overlapping or late consumer', async () => {
    const { broker, consume, publish, eventually } = await start({ retention: 'workqueue' });
    await publish('s.a');
    const { feed, got, receives } = await consume({ filter_subject: 's.a' });
    await receives(1);
    feed.finish(got[0]!, 'ack');

    await eventually(async () => !(await broker.read('S', { seq: 1 })));
    await expect(consume({ durable_name: 'd', filter_subject: 's.*' })).rejects.toThrow('not unique');
    await expect(consume({ durable_name: 'e', filter_subject: 's.e', deliver_policy: 'new' })).rejects.toThrow(
      'deliver all',
    );
  });

  itWith('timers')('replaces, cancels and fires a schedule, each only as expected', async () => {
    const { broker, eventually } = await start({ allow_msg_schedules: true });
    const send = (subject: string, fields: Record<string, string>) =>
      broker.publish(subject, bytes(''), headersFrom(Object.entries(fields).map(([name, value]) => [name, [value]])));
    const expecting = (sequence: number) => ({ 'Nats-Expected-Last-Subject-Sequence': String(sequence) });
    const set = (year: number, expected: number, more = {}) =>
      send('s.timer', {
        'Nats-Schedule': `@at ${year}-01-01T00:00:00Z`,
        'Nats-Schedule-Target': 's.due',
        ...expecting(expected),
        ...more,
      });
    const cancel = (expected: number) =>
      send('s.due', {
        'Nats-Scheduler': 's.timer',
        'Nats-Schedule-Next': 'purge',
        'Nats-Rollup': 'sub',
        'Nats-Expected-Last-Subject-Sequence-Subject': 's.timer',
        ...expecting(expected),
      });
    const held = async () => {
      const messages = await Promise.all(range(6).map((index) => broker.read('S', { seq: index + 1 })));
      return messages.flatMap((message) => message?.sequence ?? []);
    };

    await set(2200, 0);
    await expect(set(2200, 0)).rejects.toMatchObject({ code: 10071 });
    await set(2200, 1);
    expect(await held()).toEqual([2]);
    await expect(cancel(1)).rejects.toMatchObject({ code: 10071 });
    await cancel(2);
    expect(await held()).toEqual([3]);
    await set(2001, 0, { 'Nats-Msg-Id': 'a', 'Nats-Schedule-Rollup': 'sub', Tag: 'kept' });

    await eventually(() => broker.read('S', { seq: 5 }));
    const { headers } = (await broker.read('S', { seq: 5 }))!;
    expect(await held()).toEqual([5]);
    expect(Object.fromEntries(headers)).toEqual({
      Tag: ['kept'],
      'Nats-Scheduler': ['s.timer'],
      'Nats-Schedule-Next': ['purge'],
      'Nats-Rollup': ['sub'],
    });
    expect(await set(2200, 0, { 'Nats-Msg-Id': 'a' })).toMatchObject({ duplicate: true, sequence: 4 });
  });

  it('sources old and new messages through a transform, into the same partitions', async () => {
    const { broker, consume, publish } = await start();
    const subjects = range(6).map((n) => `s.ké${n}.x${n}.rest.${n}`);
    await publish(...subjects.slice(0, 3), 's.skipped');
    const subject_transforms = [{ src: 's.*.*.>', dest: '{{partition(8,1,2)}}.{{wildcard(2)}}.>' }];
    await broker.createStream({ name: 'COPY', sources: [{ name: 'S', subject_transforms }] });
    await publish(...subjects.slice(3));
    const { got, receives } = await consume({}, 'COPY');
    await receives(6);

    expect(got.map(({ subject }) => subject)).toEqual(
      [2, 2, 2, 2, 2, 2].map((partition, n) => `${partition}.x${n}.rest.${n}`),
    );
    expect(got[3]!.headers.get('Nats-Stream-Source')).toMatch(/^S 5\b/);
  });
});
