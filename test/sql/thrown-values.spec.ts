import { TWO_QUICK_ATTEMPTS } from '../nest/one-message';
import { expectAllStored, throwAt, THROWN } from '../nest/thrown-values';
import { deadLetters, handler, publishAll } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { MODES, startBoth, startSqlApp } from './support';

describeOnPostgres('any thrown value spends an attempt, and is stored with what it said', () => {
  it.each(MODES)('with transactional: %p', async (transactional) => {
    const { nats, db } = await startBoth();
    const runs: number[] = [];
    const controller = handler('jobs.run', { transactional, ...TWO_QUICK_ATTEMPTS }, (n: number) => {
      runs.push(n);
      throwAt(n);
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [...THROWN.keys()]);

    expectAllStored(await deadLetters(app, THROWN.length), runs);
  });
});
