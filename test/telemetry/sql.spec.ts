import { SpanKind } from '@opentelemetry/api';
import { Client } from 'pg';
import { MODES, startBoth, startSqlApp, txHandler } from '../sql/support';
import { handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, until } from '../support/wait';
import { activeId, CONSUMER, idOf, parentOf, startMetrics, startTracing } from './support';

const RUN = { [CONSUMER]: 'run' };
const OUTBOX = 'nest_jetstream.outbox.backlog';

describeOnPostgres('telemetry with a database', () => {
  it.each(MODES)(
    'carries the trace through a handler with `transactional: %s` and its outbox',
    async (transactional) => {
      const spans = startTracing();
      const { nats, db } = await startBoth();
      const activeAtCommits: unknown[] = [];
      const query: any = Client.prototype.query;
      const spy = jest.spyOn(Client.prototype, 'query').mockImplementation(function (this: Client, ...args: any[]) {
        if (/commit$/.test(args[0])) activeAtCommits.push(activeId());
        return query.apply(this, args);
      });
      onCleanup(() => spy.mockRestore());
      const jobs = txHandler('jobs.{id}', { transactional }, async ({ tx, outbox, ctx }) => {
        await outbox.publish(tx, 'out.1', 1, { headers: ctx.headers });
      });
      const { publisher } = await startSqlApp(nats, db, { controllers: [jobs, handler('out.{id}', {}, () => {})] });

      await publisher.publish('jobs.1');

      const [[first], [last]] = [await spans.ended('process jobs.{id}'), await spans.ended('process out.{id}')];
      const [[published], [created]] = [spans.named('publish jobs.>'), spans.named('create out.>')];
      expect([first, created, last].map(parentOf)).toEqual([published, first, created].map(idOf));
      expect(created!.kind).toBe(SpanKind.PRODUCER);
      expect(activeAtCommits).toContain(idOf(first));
    },
  );

  it("gives each of the relay's tries a span, in the trace of its row", async () => {
    const spans = startTracing();
    const { nats, db } = await startBoth();
    const { outbox } = await startSqlApp(nats, db);
    const tx = await db.begin();
    for (const subject of ['out.1', 'nowhere']) await outbox.publish(tx, subject);
    await tx.query('commit');

    const [[sent], [failed]] = [await spans.ended('publish out.>'), await spans.ended('publish')];

    expect([sent, failed].map(parentOf)).toEqual([spans.named('create out.>')[0], spans.named('create')[0]].map(idOf));
    expect(sent).toMatchObject({ kind: SpanKind.CLIENT, attributes: { 'nest_jetstream.sequence': 1 } });
    expect(failed!.attributes['error.type']).toBe('BrokerError');
  });

  it('keeps the trace when an instance with no telemetry relays the row', async () => {
    const spans = startTracing();
    const { nats, db } = await startBoth();
    const writer = await startSqlApp(nats, db);
    const tx = await db.begin();
    await spans.inSpan('request', () => writer.outbox.publish(tx, 'out.1'));
    await writer.app.close();
    await tx.query('commit');

    await startSqlApp(nats, db, { telemetry: false });

    const message = await until(() => nats.jsm.streams.getMessage('OUT', { seq: 1 }));
    const [created] = spans.named('create out.>');
    expect(message.header.get('traceparent')).toContain(idOf(created));
    expect(parentOf(created)).toBe(idOf(spans.named('request')[0]));
  });

  it('refuses a row that its trace context makes too large', async () => {
    startTracing();
    const { nats, db } = await startBoth('max_payload: 4096');
    const { outbox } = await startSqlApp(nats, db);

    const publishing = outbox.publish(await db.begin(), 'out.1', new Uint8Array(4050), { id: 'a' });

    await expect(publishing).rejects.toMatchObject({ code: 'too-large' });
  });

  it.each(MODES)('counts a duplicate once with `transactional: %s`', async (transactional) => {
    const meter = startMetrics();
    const { nats, db } = await startBoth();
    const jobs = txHandler('jobs.run', { durable: 'run', transactional, idempotency: { key: () => 'one' } }, () => {});
    const { publisher } = await startSqlApp(nats, db, { controllers: [jobs] });

    await publisher.publishMany(range(3).map(() => ({ subject: 'jobs.run' })));

    await meter.reaches('nest_jetstream.duplicates', RUN, 2);
  });

  it('shows the backlog of the inbox', async () => {
    const meter = startMetrics();
    const { nats, db } = await startBoth();
    const { open, opened } = gate();
    const jobs = txHandler('jobs.run', { durable: 'run', transactional: 'staged', concurrency: 1 }, () => opened);
    const { publisher } = await startSqlApp(nats, db, { controllers: [jobs] });
    onCleanup(open);

    await publisher.publishMany(range(5).map(() => ({ subject: 'jobs.run' })));

    await meter.reaches('nest_jetstream.inbox.backlog', RUN, 5);
    await meter.reaches('nest_jetstream.in_flight', RUN, 1);
    open();
    await meter.reaches('nest_jetstream.inbox.backlog', RUN, 0);
  });

  it('shows the backlog of the outbox while NATS is down, and reports a failed read', async () => {
    const meter = startMetrics();
    const { nats, db } = await startBoth();
    const { outbox, errors } = await startSqlApp(nats, db, { shutdownTimeout: 100 });
    const tx = await db.begin();
    for (const id of range(2)) await outbox.publish(tx, `out.${id}`);
    await nats.server.stop('SIGKILL');
    await until(() => errors.some(({ source }) => source === 'connection'));
    await tx.query('commit');

    expect((await meter.collect()).value(OUTBOX, { 'nest_jetstream.service': 'shop' })).toBe(2);

    await db.query('drop table njs_staged');
    expect((await meter.collect()).value(OUTBOX)).toBeUndefined();
    expect(errors).toContainEqual(
      expect.objectContaining({ source: 'database', message: expect.stringContaining('backlogs could not be read') }),
    );
  });
});
