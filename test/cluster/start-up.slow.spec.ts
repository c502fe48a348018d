import { ordered } from '../ordering/support';
import { publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';

describe('start-up', () => {
  it("goes on when a server denies a stream that was just made, as a cluster's can for a moment", async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    let [isMade, denials] = [false, 0];
    proxy.drops = ({ subject, reply }) => {
      isMade ||= subject.includes('STREAM.CREATE.njs1-partitions');
      if (!isMade || denials > 0 || !subject.includes('STREAM.INFO.njs1-partitions')) return false;
      denials++;
      nats.nc.publish(reply!, JSON.stringify({ error: { code: 404, err_code: 10059, description: 'not found' } }));
      return true;
    };
    const runs: number[] = [];

    await startApp(proxy, { controllers: [ordered({}, (n) => runs.push(n))] });
    await publishAll(nats, 'jobs.a.run', [1]);
    await until(() => runs.length === 1);

    expect(denials).toBe(1);
  });
});
