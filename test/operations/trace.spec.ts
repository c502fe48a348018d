import { JetStreamAdmin, NonRetryableError } from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { startBoth, startSqlApp, txHandler } from '../sql/support';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { seededRandom } from '../support/random';
import { itWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { obedient, retry, startJobs, statesOf, traceAll, traced } from './trace-support';

describe('a trace', () => {
  it('says what the handlers of all services have done with a message', async () => {
    const { nats, admin, publisher } = await startJobs();
    const other = (service: string, subject: string, run: () => unknown) =>
      startApp(nats, { service, controllers: [handler(subject, { durable: service, retry }, run)] });
    await other('billing', 'jobs.*', () => Promise.reject(new Error('card declined')));
    await other('mail', 'jobs.>', () => Promise.reject(new NonRetryableError('no address')));
    await other('other', 'jobs.7', () => {});
    await (await other('stock', 'jobs.42', () => {})).app.close();
    const before = Date.now();
    await publisher.publish('jobs.42', 'ok', { id: 'order-42' });

    const [message] = await traced(admin, 'jobs.42', ['jobs.42 retrying dead-letter settled undelivered']);
    expect(message).toMatchObject({
      stream: 'JOBS',
      sequence: 1,
      id: 'order-42',
      handlers: [
        { service: 'billing', consumer: 'billing', attempts: 1, error: { message: 'card declined' } },
        { service: 'mail', deadLetter: expect.stringMatching(/^1-/), error: { message: 'no address' } },
        { service: 'shop', consumer: 'run' },
        { service: 'stock' },
      ],
    });
    expect(+message!.handlers[0]!.nextTryAt!).toBeGreaterThan(before + 60_000);
    expect(statesOf(await traceAll(admin, 'jobs.42', { service: 'mail' }))).toEqual(['jobs.42 dead-letter']);
    await expect(admin.trace('jobs.42', { service: 'male' })).rejects.toThrow(/billing, mail, other, shop, stock/);
    expect((await admin.services()).slice(2, 4)).toEqual([
      { service: 'other', consumers: ['other'] },
      { service: 'shop', consumers: ['run'] },
    ]);
  });

  it.each([
    ['all are unsettled', 'limits', { hold1: 'running', hold2: 'running' }],
    ['the first is the only one', 'limits', { ok1: 'settled', hold: 'running', ok2: 'settled' }],
    ['retries account for the rest', 'limits', { fail1: 'retrying', ok: 'settled', fail2: 'retrying' }],
    ['nothing decides', 'limits', { hold1: 'running', ok: 'unknown', hold2: 'unknown' }],
    ['an ack removes a message', 'workqueue', { hold1: 'running', ok: '', hold2: 'running' }],
    ['an ack removes a message', 'interest', { hold1: 'running', ok: '', hold2: 'running' }],
  ])('tells running from settled only where the counters do: %s (%s)', async (_, retention, expected) => {
    const { admin, publish } = await startJobs({}, { retention });
    await publish(...Object.keys(expected));
    const listed = Object.entries(expected).filter(([, state]) => state);
    await traced(
      admin,
      'jobs.*',
      listed.map(([id, state]) => `jobs.${id} ${state}`),
    );
  });

  it('never calls a held message settled, or a finished one running', async () => {
    const random = seededRandom();
    const { nats, admin, publisher, runs } = await startJobs();
    const allowed = { ok: ['settled', 'unknown'], hold: ['running', 'unknown'], fail: ['retrying'] };
    const commands: (keyof typeof allowed)[] = [];
    for (const n of range(25)) {
      commands.push((['ok', 'ok', 'ok', 'fail', 'hold'] as const)[random(5)]!);
      await publisher.publish(`jobs.${n}`, commands[n]);
      await publisher.publish('jobs.not.handled');
      const count = (...kinds: string[]) => commands.filter((command) => kinds.includes(command)).length;
      await until(() => runs.length === n + 1);
      await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending === count('hold', 'fail'));
      const states = await until(async () => {
        const found = (await traceAll(admin, 'jobs.*', { limit: 50 })).map(({ handlers }) => handlers[0]!.state);
        return found.filter((state) => state === 'retrying').length === count('fail') && found;
      });
      for (const [index, command] of commands.entries())
        expect(allowed[command]).toContain((states as string[])[index]);
    }
  });

  it.each([{}, { ordered: { key: 'id' } }, { broadcast: true, durable: undefined }])(
    'does not call a message from before the start settled (%j)',
    async (options) => {
      const nats = await startNats();
      await publishAll(nats, 'jobs.old', ['ok']);
      const startAt = 'broadcast' in options ? {} : { startAt: 'new' as const };
      const controllers = [handler('jobs.{id}', { ...startAt, ...options }, () => {})];
      const { admin, publisher } = await startApp(nats, { controllers });
      await publisher.publish('jobs.new');
      await traced(admin, 'jobs.*', ['jobs.old unknown', 'jobs.new settled']);
    },
  );

  it('never calls a message settled while it moves towards a dead letter', async () => {
    const nats = await startNats();
    const kinds = [
      {},
      { batch: { size: 5, wait: 5 } },
      { idempotency: true, circuitBreaker: true },
      { ordered: { key: 'id' } },
      { ordered: { key: 'id', onExhausted: 'skip' as const } },
      { group: { key: 'id' } },
    ];
    const die = () => Promise.reject(new NonRetryableError('broken'));
    const controllers = kinds.map((options, n) => handler('jobs.{id}', { durable: `h${n}`, ...options }, die));
    const { admin, publisher } = await startApp(nats, { controllers });
    const seen = new Set<string>();
    for (const n of range(10)) {
      await publisher.publish(`jobs.${n}`);
      await until(async () => {
        const states = (await traceAll(admin, `jobs.${n}`))[0]!.handlers.map(({ state }) => state);
        for (const state of states) seen.add(state);
        return states.filter((state) => state === 'dead-letter' || state === 'parked').length === kinds.length;
      });
    }
    expect(seen).not.toContain('settled');
  });

  it('shows a broadcast by its least advanced instance', async () => {
    const nats = await startNats();
    const [slow, quick] = [obedient(), { run() {} }];
    const instance = ({ run }: { run(command: string): unknown }) =>
      startApp(nats, { controllers: [handler('jobs.a', { broadcast: true }, run)] });
    const [{ admin, publisher }] = [await instance(quick), await instance(slow)];
    slow.releaseAtEnd();
    await publisher.publish('jobs.a', 'hold');
    await until(async () => (await traceAll(admin, 'jobs.a'))[0]!.handlers[0]!.detail!.includes('1 of 2 instances'));
    await traced(admin, 'jobs.a', ['jobs.a running']);
    slow.release();
    await traced(admin, 'jobs.a', ['jobs.a settled']);
  });

  it('follows a dead letter through many redrives', async () => {
    const nats = await startNats();
    let command = 'die';
    const body = obedient();
    const controllers = [handler('jobs.a', { durable: 'run', retry }, () => body.run(command))];
    const worker = await startApp(nats, { controllers });
    await worker.publisher.publish('jobs.a');
    const { admin } = await startApp(nats);
    for (const n of range(18)) {
      await until(async () => body.runs.length === n + 1 && (await admin.status()).consumers[0]!.redriving === 0);
      const [letter] = await deadLetters({ admin }, 1);
      const [message] = await traced(admin, 'jobs.a', ['jobs.a dead-letter']);
      expect(message!.handlers[0]!.deadLetter).toBe(letter!.id);
      if (n === 17) await worker.app.close();
      await admin.redrive({ ids: [letter!.id] });
    }
    await traced(admin, 'jobs.a', ['jobs.a undelivered']);
    command = 'fail';
    await startApp(nats, { controllers });
    const [message] = await traced(admin, 'jobs.a', ['jobs.a retrying']);
    expect(message!.handlers[0]).toMatchObject({ attempts: 1, detail: 'It is a redriven dead letter.' });
  });

  it.each([
    { ordered: { key: 'id', partitions: 4 } },
    { ordered: { key: 'id', copy: false } },
    { ordered: { key: (_: unknown, { subject }: { subject: string }) => subject.slice(5) } },
    { ordered: { key: 'id', versioned: true } },
  ])('shows parked and retrying keys (%j)', async (options) => {
    const { admin, publisher } = await startJobs(options);
    const jobs = [['a', 'ok', 1] as const, ['a', 'die', 2] as const, ['a', 'ok', 3] as const];
    for (const [key, command, version] of jobs) await publisher.publish(`jobs.${key}`, command, { version });
    const [, failed, behind] = await traced(admin, 'jobs.a', ['jobs.a settled', 'jobs.a parked', 'jobs.a parked']);
    const letters = await admin.listDeadLetters();
    expect([failed!.handlers[0], behind!.handlers[0]]).toMatchObject([
      { key: 'a', deadLetter: letters[0]!.id, error: { message: 'no such card' } },
      { key: 'a', deadLetter: letters[1]!.id, reason: 'parked' },
    ]);

    await publisher.publish('jobs.b', 'fail', { version: 1 });
    await publisher.publish('jobs.b', 'ok', { version: 2 });
    await traced(admin, 'jobs.b', ['jobs.b retrying', 'jobs.b running']);
  });

  it.each([{ ordered: { key: 'id', onExhausted: 'skip' } }, { group: { key: 'id' } }])(
    'finds a dead letter before and after its copy is purged (%j)',
    async (options) => {
      const { nats, admin, publish } = await startJobs(options);
      await publish('die', 'ok1', 'ok2');
      const expected = ['jobs.die dead-letter', 'jobs.ok1 settled', 'jobs.ok2 settled'];
      await traced(admin, 'jobs.*', expected);
      const [copy] = await nats.jsm.streams.names('_NJS1.partitions.>').next();
      await nats.jsm.streams.purge(copy!, { keep: 1 });
      expect(statesOf(await traceAll(admin, 'jobs.*'))).toEqual(expected);
    },
  );

  it('lists a message that has left its stream once, whatever remains of it', async () => {
    const nats = await startNats();
    const { run } = obedient();
    const kinds = { a: {}, b: {}, c: { ordered: { key: 'id' } }, d: { ordered: { key: 'id', copy: false } } };
    const controllers = Object.entries(kinds).map(([durable, more]) => handler('jobs.{id}', { durable, ...more }, run));
    const { admin, publisher } = await startApp(nats, { controllers });
    // The second is too large for one record.
    for (const n of range(3)) await publisher.publish(`jobs.${n}`, 'die'.padEnd(n === 1 ? 1_000_000 : 0));
    const expected = range(3).map((n) => `jobs.${n} dead-letter dead-letter parked parked`);
    await traced(admin, 'jobs.*', expected);

    await nats.jsm.streams.purge('JOBS', { keep: 1 });
    const messages = await traceAll(admin, 'jobs.*', { limit: 1 });
    expect(statesOf(messages).sort()).toEqual(expected);
    expect(messages.map(({ isRemoved }) => isRemoved)).toEqual([undefined, true, true]);
    expect(statesOf(await traceAll(admin, 'jobs.1'))).toEqual([expected[1]]);
  });

  it('finds the dead letter and the redrive of a work queue', async () => {
    const { nats, app, admin, publish } = await startJobs({}, { retention: 'workqueue' });
    await publish('die1', 'ok', 'die2');
    await allSettled(nats);
    await deadLetters({ admin }, 2);
    await app.close();
    const operator = (await startApp(nats, { streams: [] })).admin;
    await operator.redrive({ consumer: 'run', subject: 'jobs.die2' });
    await traced(operator, 'jobs.*', ['jobs.die1 dead-letter', 'jobs.die2 undelivered']);
  });

  it('keeps the messages of a recreated stream apart', async () => {
    const { nats, app, admin, publish } = await startJobs();
    await publish('die');
    await deadLetters({ admin }, 1);
    await app.close();
    await nats.jsm.streams.delete('JOBS');
    const next = await startApp(nats, { controllers: [handler('jobs.*', { durable: 'run', startAt: 1 }, () => {})] });
    await next.publisher.publish('jobs.die');
    await traced(next.admin, 'jobs.die', ['jobs.die settled', 'jobs.die dead-letter']);
  });

  it('searches a stream that only sources, from a time on', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', [1]);
    const streams = [{ name: 'COPY', sources: [{ name: 'JOBS' }] }];
    const { admin } = await startApp(nats, { streams, controllers: [handler('jobs.a', { stream: 'COPY' }, () => {})] });
    const [copied] = await traced(admin, 'jobs.a', ['jobs.a settled', 'jobs.a ']);
    expect(copied!.stream).toBe('COPY');
    expect((await admin.trace('job.a')).notes).toEqual([expect.stringMatching(/^No stream holds.* such as jobs\.>/)]);

    const since = new Date(+copied!.storedAt + 1);
    await until(() => Date.now() > +since);
    await publishAll(nats, 'jobs.a', [2]);
    const later = await traced(admin, 'jobs.a', ['jobs.a settled', 'jobs.a '], { since });
    expect(later.map(({ sequence }) => sequence)).toEqual([2, 2]);
  });

  itWith('timers')('shows timers by their subject, and none of the markers', async () => {
    const { admin, publisher } = await startJobs({}, { allow_msg_schedules: true });
    const at = new Date(Date.now() + 86_400_000);
    await publisher.publish('jobs.a', 'ok', { timer: 'reminder', at });
    await publisher.publish('jobs.b', 'ok', { timer: 'reminder', at });
    await publisher.cancel('jobs.b', 'reminder');
    await publisher.publish('jobs.c', 'ok', { delay: '1s', id: 'soon' });
    const [fired, waiting] = await traced(admin, '>', ['jobs.c settled', 'jobs.a scheduled']);
    expect([fired, waiting]).toMatchObject([{ id: 'soon' }, { timer: 'reminder', dueAt: at }]);
  });

  it('takes a subject as people type it, or says what they may have meant', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.42.placed', [1]);
    const { admin } = await startApp(nats);
    expect((await admin.trace(' jobs.{id}.placed\n')).messages).toHaveLength(1);
    const notes = async (subject: string) => (await admin.trace(subject)).notes;
    expect(await notes('42')).toEqual(['No stream holds the subject 42. Did you mean jobs.42.>?']);
    expect(await notes('jobs.42')).toEqual(['No message has the subject jobs.42. Did you mean jobs.42.>?']);
    expect(await notes('job.7')).toEqual([expect.stringMatching(/No stream holds.* such as jobs\.>/)]);
    expect(await notes('jobs.7')).toEqual([]);
    expect(await notes('jobs.42*')).toEqual([expect.stringMatching(/wildcard must be a whole token/)]);
    await expect(admin.trace('jobs.>.a')).rejects.toThrow(/must be the last token/);
    await expect(admin.trace(42 as never)).rejects.toThrow(/non-empty string/);
    await expect(admin.trace('jobs.a', { after: '3' })).rejects.toThrow(/`after` must be the `next`/);
  });

  it.each([{}, { ordered: { key: 'id' } }])('takes `*` and `>` inside a token literally (%j)', async (options) => {
    const { admin, publish } = await startJobs(options);
    await publish('ok*', 'ok1', 'fail>b');
    await traced(admin, 'jobs.ok*', ['jobs.ok* settled']);
    await traced(admin, '*.fail>b', ['jobs.fail>b retrying']);
    expect((await admin.trace('jobs.ok*')).notes).toEqual([]);
  });

  it('searches a mirror, whose messages are older than itself', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', ['ok', 'die', 'fail', 'ok']);
    const streams = [{ name: 'COPY', mirror: { name: 'JOBS' } }];
    const controllers = [handler('jobs.a', { stream: 'COPY', retry, startAt: 1 }, obedient().run)];
    const { admin } = await startApp(nats, { streams, controllers });
    const mirrored = ['settled', 'dead-letter', 'retrying', 'settled'].map((state) => `jobs.a ${state}`);
    const originals = range(4).map(() => 'jobs.a ');
    await traced(admin, 'jobs.a', [...mirrored, ...originals]);

    await nats.jsm.streams.purge('COPY', { seq: 3 });
    await traced(admin, 'jobs.a', [...mirrored.slice(2), ...originals, 'jobs.a dead-letter']);
  });

  it('creates nothing, and says so if a dead letter is corrupt', async () => {
    const { nats, app, admin, publish } = await startJobs();
    await publish('die', 'hold');
    await traced(admin, 'jobs.*', ['jobs.die dead-letter', 'jobs.hold running']);
    const { subject } = (await nats.jsm.streams.getMessage('njs1-dead-shop', { seq: 1 }))!;
    await nats.jsm.streams.purge('njs1-dead-shop');
    await nats.js.publish(subject, 'garbage');
    await nats.jsm.streams.delete('KV_njs1-attempts-shop');
    const before = await nats.jsm.streams.names().next();

    const { messages, notes } = await app.get(JetStreamAdmin).trace('jobs.*');
    expect(statesOf(messages)).toEqual(['jobs.die unknown', 'jobs.hold running']);
    expect(notes).toEqual([expect.stringMatching(/corrupt/)]);
    expect(await nats.jsm.streams.names().next()).toEqual(before);
  });

  it('works in the test harness', async () => {
    const { run } = obedient();
    const kinds = [{ durable: 'a' }, { durable: 'b', ordered: { key: 'id' } }];
    const harness = await startHarness({ controllers: kinds.map((options) => handler('jobs.{id}', options, run)) });
    await harness.publish('jobs.1', 'ok');
    await harness.publish('jobs.2', 'die');
    const messages = await traceAll(harness.get(JetStreamAdmin), 'jobs.*');
    expect(statesOf(messages)).toEqual(['jobs.1 settled settled', 'jobs.2 dead-letter parked']);
  });
});

describeOnPostgres('the trace of a staged message', () => {
  it('is unknown unless the database has no row for its handler', async () => {
    const { nats, db } = await startBoth();
    const body = obedient();
    const controller = txHandler('jobs.*', { transactional: 'staged' }, ({ payload }) => body.run(payload));
    const { admin, publisher } = await startSqlApp(nats, db, { controllers: [controller] });
    body.releaseAtEnd();
    await publisher.publish('jobs.1', 'hold');
    await publisher.publish('jobs.2', 'die');
    await allSettled(nats);
    await traced(admin, 'jobs.*', ['jobs.1 unknown', 'jobs.2 dead-letter']);

    body.release();
    await traced(admin, 'jobs.1', ['jobs.1 settled']);
    const withoutDatabase = await startApp(nats, { streams: [] });
    const [message] = await traced(withoutDatabase.admin, 'jobs.1', ['jobs.1 unknown']);
    expect(message!.handlers[0]!.detail).toMatch(/staged or finished/);
  });
});
