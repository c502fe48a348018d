import { startApp } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { sleep, until } from '../support/wait';
import { reported, startWorker, watched } from './report-support';
import { startBoth } from './support';

const PATIENCE = 120_000;

describeOnPostgres('the SQL report', () => {
  it(
    'rests longer after counts that fail slowly, as with a statement timeout',
    async () => {
      const { nats, db } = await startBoth();
      const starts: number[] = [];
      const before = async () => {
        starts.push(performance.now());
        await sleep(600);
        throw new Error('canceling statement due to statement timeout');
      };
      await startWorker(nats, db, { sql: Object.assign(watched(db), { before }).sql });

      await until(() => starts.length >= 3, PATIENCE);

      // A busy machine can only make this longer.
      expect(starts[2]! - starts[1]!).toBeGreaterThan(15_000);
    },
    2 * PATIENCE,
  );

  it(
    'is taken over from a worker that cannot reach the database',
    async () => {
      const { nats, db } = await startBoth();
      const before = () => Promise.reject(new Error('connection refused'));
      const cutOff = await startWorker(nats, db, { sql: Object.assign(watched(db), { before }).sql });
      const operator = await startApp(nats);
      await reported(operator, ({ sqlError }) => sqlError);

      await startWorker(nats, db);

      await until(async () => (await operator.admin.status()).sqlIsStale === false, PATIENCE);
      expect(cutOff.errors).toEqual([]);
    },
    2 * PATIENCE,
  );
});
