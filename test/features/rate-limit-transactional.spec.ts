import { startBoth, startSqlApp, txHandler } from '../sql/support';
import { publishAll } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, until } from '../support/wait';

describeOnPostgres('a rate limit on a transactional handler', () => {
  it('holds after a wait for a transaction, in which no starts are saved up', async () => {
    const { nats, db } = await startBoth();
    const [started, release] = [gate(), gate()];
    const startedAt: number[] = [];
    const controllers = [
      txHandler('jobs.slow', {}, () => (started.open(), release.opened)),
      txHandler('jobs.api', { rateLimit: { max: 1, per: 400 } }, () => void startedAt.push(performance.now())),
    ];
    await startSqlApp(nats, db, { controllers, sql: { maxTransactions: 1 } });
    onCleanup(release.open);
    await publishAll(nats, 'jobs.slow', [0]);
    await started.opened;
    await publishAll(nats, 'jobs.api', range(4));
    const threePeriodsOn = performance.now() + 1300;
    await until(() => performance.now() > threePeriodsOn);

    const freedAt = performance.now();
    release.open();

    await until(() => startedAt.length === 4);
    // No start can be earlier than its turn, however late the others were.
    expect(startedAt.map((at, n) => at - freedAt >= n * 390)).toEqual([true, true, true, true]);
  });

  it('holds no transaction while its budget is spent', async () => {
    const { nats, db } = await startBoth();
    const runs: string[] = [];
    const run = ({ ctx }: any) => void runs.push(ctx.subject);
    const limited = [txHandler('jobs.api', { durable: 'api', rateLimit: { max: 1, per: '1h' } }, run)];
    const first = await startSqlApp(nats, db, { controllers: limited });
    await publishAll(nats, 'jobs.api', range(3));
    await until(() => runs.length === 1);
    await first.app.close();
    const deliveries = async () => (await nats.jsm.consumers.info('JOBS', 'api')).delivered.consumer_seq;
    const before = await deliveries();
    const controllers = [...limited, txHandler('jobs.other', {}, run)];
    await startSqlApp(nats, db, { controllers, sql: { maxTransactions: 1 } });
    await until(async () => (await deliveries()) > before);

    await publishAll(nats, 'jobs.other', range(2));

    await until(() => runs.length === 3);
    expect(runs).toEqual(['jobs.api', 'jobs.other', 'jobs.other']);
  });
});
