import { bigHeaders } from '../ordering/support';
import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeWith } from '../support/server-features';
import { until } from '../support/wait';
import { contents, copying, send } from './support';

describeWith('durableSourcing').each(['limits', 'workqueue'] as const)(
  'a source of a stream with %s retention',
  (retention) => {
    it('is a problem while messages wait behind one that cannot be copied, and not while it is only idle', async () => {
      const nats = await startNats();
      const { admin } = await startApp(nats, copying(retention));
      const problems = async () => (await admin.status({ stallAfter: 1 })).sources[0]!.problems;
      await send(nats, 'jobs.run', [1]);
      await contents(nats, 'COPY', 1);
      await until(async () => (await admin.status()).sources[0]!.lag === 0);
      expect(await problems()).toEqual([]);

      await nats.js.publish('jobs.run', '2', { headers: bigHeaders() });
      await send(nats, 'jobs.run', [3, 4]);
      await until(async () => (await problems()).some((problem) => problem.includes('nothing was copied')));
      await nats.jsm.streams.deleteMessage('JOBS', 2);

      expect(await contents(nats, 'COPY', 3)).toEqual([1, 3, 4]);
      await until(async () => (await problems()).length === 0);
    });
  },
);
