import type { BrokerError } from 'nest-jetstream';
import { NatsBroker } from '../../lib/broker/nats/nats-broker';
import { SERVICE_METADATA } from '../../lib/core/topology/names';
import { idle } from '../startup/refusal';
import { handler, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startCluster, startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';

async function connectBroker({ url }: { url: string }, apiPrefix?: string) {
  const broker = new NatsBroker({ servers: url }, { jetstream: { apiPrefix } });
  onCleanup(() => broker.close());
  await broker.connect({ connected: idle, disconnected: idle, failed: idle });
  return broker;
}

it('a consumer whose server is down holds up only the service that owns it, until the server is back', async () => {
  const { jsm, servers } = await startCluster();
  await jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 });
  const start = (service: string, nats: { url: string }, subject = 'jobs.run') =>
    startApp(nats, { service, streams: [], controllers: [handler(subject, {}, idle)] });
  // The services' own streams need all three servers to be created.
  for (const service of ['owner', 'stranger']) await (await start(service, servers[0]!, 'jobs.other')).app.close();
  const { cluster } = await jsm.consumers.add('JOBS', {
    durable_name: 'former',
    ack_policy: 'explicit',
    num_replicas: 1,
    metadata: { [SERVICE_METADATA]: 'owner' },
  });
  const hostAt = Number(cluster!.leader!.slice(1));
  const [host, entry] = [servers[hostAt]!, servers[(hostAt + 1) % servers.length]!];
  const broker = await connectBroker(entry);
  await host.stop();
  const failure = () => broker.consumer('JOBS', 'former').then(idle, (error: BrokerError) => error);
  await until(async () => (await failure())?.code === 10119, 40_000);

  expect(await failure()).toMatchObject({ failure: 'unavailable' });
  await until(async () =>
    (await broker.consumers('JOBS').then(() => '', String)).includes('of stream JOBS is offline'),
  );

  const proxy = await startProxy(entry);
  const lists = () => proxy.sent.filter(({ subject }) => subject === '$JS.API.CONSUMER.LIST.JOBS').length;
  await start('stranger', entry);
  const owner = start('owner', proxy).then(idle, String);
  await until(() => lists() > 1);
  await host.start();

  expect(await owner).toContain("would replay messages that this service's consumer former");
});

it('a list of consumers is read to its end past those that did not answer, and says why they are missing', async () => {
  const nats = await startNats();
  await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
  const last = await nats.jsm.consumers.add('JOBS', { durable_name: 'last', ack_policy: 'explicit' });
  const pages = [
    { total: 2, consumers: [], missing: ['newer'], offline: { newer: 'needs a later server' } },
    { total: 2, consumers: [last] },
  ];
  nats.nc.subscribe('mock.CONSUMER.LIST.JOBS', {
    callback: (_, request) => void request.respond(JSON.stringify(pages[request.json<{ offset: number }>().offset])),
  });
  await nats.nc.flush();
  const broker = await connectBroker(nats, 'mock');

  await expect(broker.consumers('JOBS')).rejects.toThrow('newer of stream JOBS is offline (needs a later server)');
  expect(await broker.consumers('JOBS', () => false)).toMatchObject([{ name: 'last' }]);
});
