import { NonRetryableError } from 'nest-jetstream';
import type { DashboardData, DashboardRedact } from 'nest-jetstream/dashboard';
import { JetStreamSqlModule, Outbox, pgDatabase } from 'nest-jetstream/sql';
import { deadLetters, handler } from '../support/app';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { serverHas } from '../support/server-features';
import { until } from '../support/wait';
import { type Answer, refusal } from './client';
import { startShop } from './shop';

const SECRET = 'swordfish';

/** The test changes `current.redact` between requests. */
function switchable() {
  const current: { redact: DashboardRedact } = { redact: (data) => data };
  return { current, dashboard: { readOnly: false, redact: (data: DashboardData) => current.redact(data) } };
}

const mask: DashboardRedact = ({ bytes: _, ...data }) =>
  Promise.resolve(JSON.parse(JSON.stringify(data).replaceAll(SECRET, '***')));

function secretError(error = new Error(`card ${SECRET} failed`)) {
  const cause = Object.assign(new Error(SECRET), { name: SECRET, code: SECRET });
  return Object.assign(error, { name: SECRET, code: SECRET, cause });
}

describe('redact', () => {
  it("covers every place where a route has the application's data", async () => {
    const { current, dashboard } = switchable();
    const retry = { attempts: 5, backoff: ['1h'] } as const;
    const giveUp = () => Promise.reject(secretError(new NonRetryableError(`card ${SECRET} failed`)));
    const fail = () => Promise.reject(secretError());
    const { admin, publisher, get, post } = await startShop({
      dashboard,
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], ...(serverHas('timers') && { allow_msg_schedules: true }) }],
      controllers: [
        handler('jobs.{card}', { durable: 'plain' }, giveUp),
        handler('jobs.{card}', { durable: 'ordered', ordered: { key: 'card', partitions: 1 } }, giveUp),
        handler('jobs.{card}', { durable: 'retrying', retry }, fail),
        handler(
          'jobs.{card}',
          { durable: 'grouped', retry, group: { key: 'card', partitions: 1, rateLimit: { max: 1, per: '1h' } } },
          fail,
        ),
        handler('jobs.{card}', { durable: 'breaker', retry, circuitBreaker: { failures: 1 } }, fail),
      ],
    });
    const subject = `jobs.${SECRET}`;
    for (const id of [1, 2]) {
      await publisher.publish(subject, { card: SECRET }, { id: SECRET + id, headers: { [SECRET]: SECRET } });
    }
    if (serverHas('timers')) await publisher.publish(subject, {}, { timer: SECRET, id: SECRET, delay: '1h' });
    const letters = await deadLetters({ admin }, 4);
    await until(async () => {
      const [breaker, grouped, ordered] = (await admin.status()).consumers;
      const parts = [
        breaker!.circuitBreaker,
        grouped!.groups?.backlogs,
        grouped!.groups?.hotKeys,
        ordered!.ordered?.parkedKeys,
      ];
      const { retries } = await admin.listRetries();
      return [...parts, retries].every((part) => JSON.stringify(part)?.includes(SECRET));
    });
    const readAll = () =>
      Promise.all([
        ...['status', 'groups', 'letters', 'retries', ...(serverHas('timers') ? ['timers'] : [])].map((name) =>
          get(name),
        ),
        ...letters.map(({ id }) => get('letter', { id })),
        get('trace', { subject: 'jobs.>' }),
        post('discard', { consumer: SECRET }),
      ]);

    for (const { text } of await readAll()) expect(text).toContain(SECRET);
    const broken = [() => ({}), () => undefined, () => Promise.reject(new Error('no')), () => ({ error: [SECRET] })];
    for (const redact of [mask, ...broken]) {
      current.redact = redact as DashboardRedact;
      const answers = await readAll();
      expect(answers.map(({ status }) => status).filter((status) => status !== 200)).toEqual([404]);
      for (const { text } of answers) expect(text).not.toContain(SECRET);
    }
    current.redact = mask;
    expect((await get('status')).json.redactedKeys).toEqual(['***']);
  });

  it('covers the problems of the service, of a handler and of a source', async () => {
    const streams = [
      { name: 'JOBS', subjects: ['jobs.>'] },
      { name: 'COPY', sources: [{ name: 'GONE' }] },
    ];
    const { nats, get, fail } = await startShop({
      dashboard: { redact: () => ({}) },
      streams,
      deadLetters: { maxMessages: 1 },
    });
    await fail('run.a');
    await nats.jsm.consumers.delete('JOBS', (await nats.jsm.consumers.list('JOBS').next())[0]!.name);

    const problems = await until(async () => {
      const { status } = (await get('status')).json;
      const lists = [[status], status.consumers, status.sources].map((parts) =>
        parts.flatMap((part: any) => part.problems),
      );
      return lists.every((list) => list.length > 0) ? lists.flat() : undefined;
    });
    expect(new Set(problems)).toEqual(new Set(['[hidden]']));
  });

  it('hides what it leaves out, and may change its argument', async () => {
    const { current, dashboard } = switchable();
    const { get, fail } = await startShop({ dashboard });
    const id = await fail('run.a', `\ufeff{"card":"${SECRET}","id":12345678901234567890}`);

    current.redact = ({ subject }) => ({ subject });
    expect((await get('letter', { id })).json).toMatchObject({
      subject: 'jobs.run.a',
      headers: [],
      payload: { format: 'hidden', text: '' },
      error: { message: '[hidden]', stack: '[hidden]' },
    });
    current.redact = (data) => {
      delete (data.payload as any)?.card;
      return data;
    };
    expect((await get('letter', { id })).json).toMatchObject({
      payload: { format: 'json', text: '{\n  "id": "12345678901234567890"\n}' },
      error: { stack: expect.stringContaining('the job failed') },
    });
  });

  it.each(['authorization', 'Authorization'])('hides a header in any case by a rule for %s', async (name) => {
    const redact: DashboardRedact = (data) => ({ ...data, headers: { ...data.headers, [name]: undefined } });
    const controllers = [handler('jobs.*', {}, () => Promise.reject(new NonRetryableError('no')))];
    const { get, admin, publisher } = await startShop({ dashboard: { redact }, controllers });
    const sent = ['authorization', 'Authorization', 'X-Other'];
    for (const header of sent) await publisher.publish(`jobs.${header}`, 1, { id: header, headers: { [header]: 'a' } });

    for (const { id, subject } of await deadLetters({ admin }, sent.length)) {
      const header = subject.slice('jobs.'.length);
      expect(Object.fromEntries((await get('letter', { id })).json.headers)).toEqual({
        'Nats-Msg-Id': header,
        [header]: header === 'X-Other' ? 'a' : '[hidden]',
      });
    }
  });

  it('hides a stack that would repeat a changed message', async () => {
    const { get, fail } = await startShop({ dashboard: { redact: (data) => ({ ...data, error: 'masked' }) } });
    const { error } = (await get('letter', { id: await fail('run.a') })).json;
    expect(error).toMatchObject({ message: 'masked', stack: '[hidden]' });
  });

  it('shows a payload that is not JSON only if it decodes that itself', async () => {
    const { current, dashboard } = switchable();
    const { get, fail } = await startShop({ dashboard });
    const ids = [
      await fail('run.a', `{"card":"${SECRET}"`),
      await fail('run.a', Buffer.from(`\xff${SECRET}`, 'latin1')),
    ];
    for (const id of ids)
      expect((await get('letter', { id })).json.payload).toMatchObject({ format: 'hidden', text: '' });

    current.redact = (data) => ({ ...data, payload: data.bytes && Buffer.from(data.bytes).toString().slice(0, 7) });
    expect((await get('letter', { id: ids[0] })).json.payload).toMatchObject({ format: 'text', text: '{"card"' });
  });

  it("is logged when it fails, and leaves the dashboard's own refusals readable", async () => {
    const { get, fail, logs } = await startShop({ dashboard: { redact: (() => {}) as never } });
    await get('letter', { id: await fail('run.a') });
    expect(logs.filter((line) => line.includes('`redact`'))).toEqual([
      '`redact` failed, so the data is hidden: It must return an object.',
    ]);
    expect(await get('letter')).toMatchObject(refusal(400, 'invalid', /`id` is missing/));
  });
});

describeOnPostgres('redact with a database', () => {
  it("covers a staged handler's retries, and the database's errors in the status and in a trace", async () => {
    const { current, dashboard } = switchable();
    const db = await startDatabase();
    const sql = JetStreamSqlModule.forRoot({ database: pgDatabase(db.pool()), schema: db.schema, pollInterval: 50 });
    const options = { durable: 'run', transactional: 'staged', retry: { attempts: 5, backoff: ['1h'] } } as const;
    const controllers = [handler('jobs.*', options, () => Promise.reject(secretError()))];
    const { publisher, get } = await startShop({ dashboard, imports: [sql], controllers });
    const trace = () => get('trace', { subject: 'jobs.>' });
    const expectMasked = async (read: () => Promise<Answer>, place: (json: any) => unknown) => {
      current.redact = (data) => data;
      await until(async () => JSON.stringify(place((await read()).json))?.includes(SECRET));
      current.redact = mask;
      const { json, text } = await read();
      expect(JSON.stringify(place(json))).toContain('***');
      expect(text).not.toContain(SECRET);
    };
    await publisher.publish(`jobs.${SECRET}`, 1);
    await expectMasked(
      () => get('retries'),
      ({ retries }) => retries[0]?.error,
    );

    await db.query(`
      alter table njs_staged rename to moved;
      create function refuse() returns setof moved language plpgsql as $$ begin raise '${SECRET}'; end $$;
      create view njs_staged as select * from refuse()`);
    await expectMasked(trace, ({ notes }) => notes);
    await expectMasked(
      () => get('status'),
      ({ status }) => status.sqlError,
    );
  });

  it('covers the failing rows of the outbox', async () => {
    const { current, dashboard } = switchable();
    const db = await startDatabase();
    const sql = JetStreamSqlModule.forRoot({ database: pgDatabase(db.pool()), schema: db.schema, pollInterval: 50 });
    const { app, get } = await startShop({ dashboard, imports: [sql] });
    const tx = await db.begin();
    await app.get(Outbox).publish(tx, `nowhere.${SECRET}`, 1, { key: SECRET, id: SECRET });
    await tx.query('commit');
    await until(async () => (await get('status')).json.status.outbox?.failing[0]?.key === SECRET);

    current.redact = mask;
    const { json, text } = await get('status');
    expect(json.status.outbox.failing).toMatchObject([{ subject: 'nowhere.***', key: '***', id: '***' }]);
    expect(text).not.toContain(SECRET);
  });
});
