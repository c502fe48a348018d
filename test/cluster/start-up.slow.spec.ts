import { ordered } from '../ordering/support';
import { handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';

const PEER_OFFLINE = JSON.stringify({
  error: { code: 400, err_code: 10005, description: 'no suitable peers for placement, peer offline' },
});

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

  it('waits while a cluster counts a server as offline, and shrinks no stream for that', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const sizes: number[] = [];
    proxy.drops = ({ subject, reply, body }) => {
      if (!subject.includes('STREAM.CREATE.njs1-partitions') || sizes.push(JSON.parse(body).max_bytes) > 2)
        return false;
      nats.nc.publish(reply!, PEER_OFFLINE);
      return true;
    };

    await startApp(proxy, { controllers: [ordered({}, () => {})] });

    expect(sizes[0]).toBeGreaterThan(0);
    expect(sizes).toEqual([sizes[0], sizes[0], sizes[0]]);
  });

  it('waits for such a server when it changes a stream too', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    const proxy = await startProxy(nats.server);
    let updates = 0;
    proxy.drops = ({ subject, reply }) => {
      if (!subject.includes('STREAM.UPDATE.JOBS') || ++updates > 1) return false;
      nats.nc.publish(reply!, PEER_OFFLINE);
      return true;
    };

    await startApp(proxy, { streams: [{ name: 'JOBS', subjects: ['jobs.>'], max_msgs: 7 }] });

    expect([updates, (await nats.jsm.streams.info('JOBS')).config.max_msgs]).toEqual([2, 7]);
  });
});

it.each(['STREAM', 'CONSUMER'])(
  'a %s.INFO request is answered even if a cluster drops it, as it does just after an election',
  async (kind) => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    await (await startApp(nats, { controllers: [handler('jobs.run', { durable: 'run' }, () => {})] })).app.close();
    const { admin, errors } = await startApp(proxy);
    const expected = await admin.reset('run', { sequence: 1, dryRun: true });
    let sent = 0;
    proxy.drops = ({ subject }) => subject.includes(`${kind}.INFO.`) && ++sent === 1;

    expect(await admin.reset('run', { sequence: 1, dryRun: true })).toEqual(expected);
    expect(sent).toBeGreaterThan(1);
    expect(errors).toEqual([]);
  },
);
