import { startApp } from '../support/app';
import { startCluster } from '../support/nats-server';
import { range } from '../support/wait';
import { account, everyKind, MIB, ownStreamsOf } from './support';

const JOBS = { name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3, placement: { cluster: '', tags: ['ssd'] } };
const TAGS = 'server_tags: [ssd, eu]';

const layoutOf = async (...args: Parameters<typeof ownStreamsOf>) =>
  (await ownStreamsOf(...args)).map(({ num_replicas: replicas, placement }) => [replicas, placement?.tags]);

it("the library's streams follow the replicas and the placement of the user's stream, on a hosted account", async () => {
  const system = 'accounts { SYS { users: [{ user: sys, password: sys }] }\n';
  const hosted = account(`max_bytes_required: true, max_file: ${200 * MIB}`).replace('accounts {', system);
  const nats = await startCluster(`${TAGS}\n${hosted}\nsystem_account: SYS`);
  const { controllers, exercise } = everyKind();

  await exercise(await startApp(nats, { controllers, streams: [JOBS] }));

  expect(await layoutOf(nats)).toEqual(range(8).map(() => [3, ['ssd']]));
  await startApp(nats, { controllers, streams: [JOBS] });
});

it('`internalStreams` overrides both', async () => {
  const nats = await startCluster(TAGS);
  const { controllers, exercise } = everyKind();
  const internalStreams = { replicas: 1, placement: { tags: ['eu'] } };

  await exercise(await startApp(nats, { controllers, streams: [JOBS], internalStreams }));

  expect(await layoutOf(nats)).toEqual(range(8).map(() => [1, ['eu']]));
});
