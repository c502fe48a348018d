import { Client } from 'pg';
import { defineMessage } from 'nest-jetstream/contracts';
import type { Outbox } from 'nest-jetstream/sql';
import { z } from 'zod';
import { schemaThatAwaits } from '../contracts/support';
import { allSettled, publishAll } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { describeOnPostgres } from '../support/postgres';
import { range, sleep } from '../support/wait';
import { allSent, payloads, startBoth, startSqlApp, txHandler } from './support';

const Quick = defineMessage('out.a', { schema: z.string() });
const Slow = defineMessage('out.a', { schema: schemaThatAwaits(() => sleep(30)) });
const publishInterceptors = [
  {
    intercept: ({ subject }: { subject: string }, next: any) =>
      subject === 'out.slow' ? sleep(30).then(next) : next(),
  },
];

type Publish = (outbox: Outbox, tx: object, data: string) => Promise<unknown>;
const WAITS: [string, Publish][] = [
  ['a quick schema', (outbox, tx, data) => outbox.publish(tx, Quick.subject(), data)],
  ['a slow schema', (outbox, tx, data) => outbox.publish(tx, Slow.subject(), data, { key: 'k' })],
  ['an interceptor', (outbox, tx, data) => outbox.publish(tx, 'out.slow', data)],
];

describeOnPostgres('an outbox row whose caller rolls back while it waits', () => {
  describe.each([{}, { batch: { size: 1, wait: 1 } }])('in a handler with %j', (options) => {
    it.each(WAITS)('for %s is not written after the savepoint', async (_, publish) => {
      const { nats, db } = await startBoth();
      await publishAll(nats, 'jobs.a', [1]);
      const statuses: string[] = [];
      const job = txHandler('jobs.a', options, async ({ tx, outbox }) => {
        await tx.query('savepoint item');
        const undone = [publish(outbox, tx, 'undone'), publish(outbox, tx, 'undone')];
        const ended = Promise.allSettled(undone);
        await tx.query('rollback to savepoint item');
        await Promise.all([publish(outbox, tx, 'kept'), publish(outbox, tx, 'kept')]);
        statuses.push(...(await ended).map(({ status }) => status));
      });

      await startSqlApp(nats, db, { controllers: [job], publishInterceptors });

      await allSettled(nats);
      await allSent(db);
      expect([await payloads(nats), statuses]).toEqual([
        ['kept', 'kept'],
        ['rejected', 'rejected'],
      ]);
    });
  });

  it.each<[string, Publish]>([
    ...WAITS,
    ['the check of a TTL', (outbox, tx, data) => outbox.publish(tx, 'out.a', data, { ttl: '1h' })],
  ])("for %s is not committed by the connection's next transaction", async (_, publish) => {
    const { nats, db } = await startBoth();
    const streams = [{ name: 'OUT', subjects: ['out.>'], allow_msg_ttl: true }];
    const { outbox } = await startSqlApp(nats, db, { publishInterceptors, streams });
    const tx = await db.begin();

    const undone = Promise.allSettled([publish(outbox, tx, 'undone')]);
    await tx.query('rollback; begin');
    await undone;
    await publish(outbox, tx, 'kept');
    await tx.query('commit');

    await allSent(db);
    expect(await payloads(nats)).toEqual(['kept']);
  });
});

describeOnPostgres('outbox rows that wait', () => {
  it('are all written when their calls overlap', async () => {
    const { nats, db } = await startBoth();
    const { outbox } = await startSqlApp(nats, db);
    const tx = await db.begin();
    const published: Promise<unknown>[] = [];

    for (const n of range(200)) {
      published.push(outbox.publish(tx, Slow.subject(), n, { key: 'k' }));
      await (n % 20 ? undefined : sleep(10));
    }
    await Promise.all(published);
    await tx.query('commit');

    await allSent(db);
    expect(await payloads(nats)).toEqual(range(200));
  });

  it("share one insert in a batch's transaction", async () => {
    const { nats, db } = await startBoth();
    await publishAll(nats, 'jobs.a', range(50).map(String));
    const query = jest.spyOn(Client.prototype, 'query');
    onCleanup(() => query.mockRestore());
    const job = txHandler('jobs.a', { batch: { size: 50, wait: '10s' } }, ({ tx, outbox, payload }) =>
      Promise.all(payload.map((data: string) => outbox.publish(tx, Quick.subject(), data))),
    );

    await startSqlApp(nats, db, { controllers: [job] });

    await allSettled(nats);
    await allSent(db);
    const count = (text: RegExp) => query.mock.calls.filter(([sql]: any[]) => text.test(sql.text ?? sql)).length;
    expect([count(/outbox_marks', concat/), count(/insert into \S*njs_outbox/)]).toEqual([1, 1]);
    expect(await payloads(nats)).toHaveLength(50);
  });
});
