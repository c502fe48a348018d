import { idle, refusal } from '../startup/refusal';
import { handler, startApp } from '../support/app';
import { startCluster } from '../support/nats-server';
import { itWith } from '../support/server-features';
import { range } from '../support/wait';
import { account, everyKind, MIB, ownStreamsOf } from './support';

const JOBS = { name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3, placement: { cluster: '', tags: ['ssd'] } };
const TAGS = 'server_tags: [ssd, eu]';

const layoutOf = async (...args: Parameters<typeof ownStreamsOf>) =>
  (await ownStreamsOf(...args)).map(({ num_replicas: replicas, placement }) => [replicas, placement?.tags]);

function startHostedCluster() {
  const system = 'accounts { SYS { users: [{ user: sys, password: sys }] }\n';
  const hosted = account(`max_bytes_required: true, max_file: ${200 * MIB}`).replace('accounts {', system);
  return startCluster(`${TAGS}\n${hosted}\nsystem_account: SYS`);
}

it("the library's streams follow the replicas and the placement of the user's stream, on a hosted account", async () => {
  const nats = await startHostedCluster();
  const { controllers, exercise } = everyKind();

  await exercise(await startApp(nats, { controllers, streams: [JOBS] }));

  expect(await layoutOf(nats)).toEqual(range(8).map(() => [3, ['ssd']]));
  await startApp(nats, { controllers, streams: [JOBS] });
});

it('replicated streams get a share of the storage that a large unreplicated stream leaves', async () => {
  const nats = await startHostedCluster();
  await startApp(nats, { streams: [{ name: 'LOGS', max_bytes: 80 * MIB }] });
  // An older server counts LOGS three times for a stream with three replicas, and so has no room for any.
  if (!(await nats.jsm.streams.add({ name: 'TRIAL', num_replicas: 3, max_bytes: 1024 }).catch(() => false))) return;

  await startApp(nats, { controllers: everyKind().controllers.slice(0, 1), streams: [JOBS] });

  for (const { max_bytes: bytes } of await ownStreamsOf(nats)) expect(bytes).toBeGreaterThan(MIB);
});

it('`internalStreams` overrides both', async () => {
  const nats = await startCluster(TAGS);
  const { controllers, exercise } = everyKind();
  const internalStreams = { replicas: 1, placement: { tags: ['eu'] } };

  await exercise(await startApp(nats, { controllers, streams: [JOBS], internalStreams }));

  expect(await layoutOf(nats)).toEqual(range(8).map(() => [1, ['eu']]));
});

itWith('exactHaAssetLimit')('a cluster with too few `max_ha_assets` for the partitions names that limit', async () => {
  const nats = await startCluster(`${TAGS}\njetstream { limits { max_ha_assets: 10 } }`);
  const controllers = [handler('jobs.{key}', { ordered: { key: 'key' } }, idle)];

  expect(await refusal(nats, { controllers, streams: [JOBS] })).toMatch(/no room for the consumer .*`max_ha_assets`/);
});
