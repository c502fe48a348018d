import { readFileSync } from 'node:fs';
import { inspect, types } from 'node:util';
import { nkeyAuthenticator } from '@nats-io/transport-node';
import {
  type Delivery,
  JetStreamClientProxy,
  JetStreamHealthIndicator,
  type JetStreamModuleOptions,
} from 'nest-jetstream';
import { pgDatabase } from 'nest-jetstream/sql';
import { firstValueFrom } from 'rxjs';
import { startHarness } from '../harness/start';
import { startSqlApp } from '../sql/support';
import { handler, startApp } from '../support/app';
import { makeCertificates, makeNkey } from '../support/credentials';
import { startNats } from '../support/nats-server';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { until } from '../support/wait';

type Connection = NonNullable<JetStreamModuleOptions['connection']>;

const SECRET = 'made-up-secret';
const PASSWORD = `authorization { user: app, password: "${SECRET}" }`;

/**
 * The paths by which util.inspect, at any depth and with `showHidden`, or a JSON logger would reach the secret. Printing
 * it all would take minutes, as objects that are shared are printed each time.
 */
function pathsTo(secret: string, roots: Record<string, unknown>) {
  const paths: string[] = [];
  const seen = new Set<unknown>();
  const queue = Object.entries(roots);
  for (const [path, value] of queue) {
    const isBytes = ArrayBuffer.isView(value);
    const text = isBytes ? Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString() : value;
    if (typeof text === 'string' && text.includes(secret)) paths.push(path);
    if (isBytes || Object(value) !== value || seen.has(value)) continue;
    seen.add(value);
    for (const key of Reflect.ownKeys(value as object)) {
      queue.push([`${path}.${String(key)}`, Object.getOwnPropertyDescriptor(value, key)!.value]);
    }
    if (types.isMap(value) || types.isSet(value)) queue.push([`${path}[entries]`, [...value]]);
  }
  const printed = Object.keys(roots).filter((name) =>
    inspect(roots[name], { depth: 6, showHidden: true }).includes(secret),
  );
  return [...paths, ...printed];
}

/** Runs a plain, an ordered and a batch handler, and collects all that users get. */
async function handedOut(nats: { url: string }, connection: Connection) {
  const seen: Record<string, unknown> = {};
  const controllers = Object.entries({
    plain: {},
    ordered: { ordered: { key: 'key' } },
    batch: { batch: { size: 1, wait: 1 } },
  }).map(([durable, options]) => {
    const intercept = (delivery: Delivery, next: () => Promise<any>) => (
      (seen[`${durable} delivery`] = delivery),
      next()
    );
    return handler(
      'jobs.{key}',
      { durable, interceptors: [{ intercept }], ...options },
      (_, ctx) => void (seen[`${durable} context`] = ctx),
    );
  });
  const { app, publisher, admin, server, errors } = await startApp(nats, { controllers, connection });
  await publisher.publish('jobs.a', 1);
  await until(() => Object.keys(seen).length === 6);
  const client = app.get(JetStreamClientProxy);
  const thrown = await Promise.allSettled([
    publisher.publish('nowhere', 1),
    firstValueFrom(client.send('nobody', 1)),
    admin.pause('nobody'),
  ]);
  const [health, status] = [app.get(JetStreamHealthIndicator), await admin.status()];
  return { ...seen, publisher, admin, server, client, health, status, errors, thrown };
}

describe('nothing that users get prints', () => {
  it('a password', async () => {
    const connection = { user: 'app', pass: SECRET };
    expect(pathsTo(SECRET, await handedOut(await startNats(PASSWORD, connection), connection))).toEqual([]);
  });

  it('a token in a URL', async () => {
    const nats = await startNats(`authorization { token: "${SECRET}" }`, { token: SECRET });
    expect(pathsTo(SECRET, await handedOut(nats, { servers: nats.url.replace('//', `//${SECRET}@`) }))).toEqual([]);
  });

  it('an nkey seed', async () => {
    const { seed, config } = makeNkey();
    const connection = { authenticator: nkeyAuthenticator(seed) };
    const objects = await handedOut(await startNats(config, connection), connection);
    expect(pathsTo(Buffer.from(seed).toString(), objects)).toEqual([]);
  });

  it('a TLS key', async () => {
    const { caFile, client, config } = makeCertificates();
    const key = readFileSync(client.keyFile, 'utf8');
    const connection = { tls: { caFile, key, cert: readFileSync(client.certFile, 'utf8') } };
    const objects = await handedOut(await startNats(config('verify: true'), connection), connection);
    expect(pathsTo(key.split('\n')[1]!, objects)).toEqual([]);
  });

  it('a password that the server refuses', async () => {
    const nats = await startNats('authorization { user: app, password: other }', { user: 'app', pass: 'other' });
    const servers = nats.url.replace('//', `//app:${SECRET}@`);

    const error = await startApp(nats, { connection: { servers } }).catch((thrown: unknown) => thrown);

    expect(error).toMatchObject({ message: expect.stringContaining('Authorization') });
    expect(pathsTo(SECRET, { error })).toEqual([]);
  });

  it('a password, through the test harness', async () => {
    const harness = await startHarness({
      connection: { user: 'app', pass: SECRET },
      controllers: [handler('jobs.a', {}, () => {})],
    });
    const handlings = await harness.publish('jobs.a', 1);

    expect(pathsTo(SECRET, { harness, handlings })).toEqual([]);
  });
});

describeOnPostgres('with SQL, nothing that users get prints', () => {
  it("the pool's options, which hold its password", async () => {
    const [nats, db] = [await startNats(), await startDatabase()];
    const pool = db.pool();
    // As an application's own adapter might hold it.
    const database = Object.assign(pgDatabase(pool), { pool });
    const { outbox, publisher, server } = await startSqlApp(nats, db, { sql: { database } });
    Object.assign(pool.options, { marker: SECRET });

    expect(pathsTo(SECRET, { pool })).not.toEqual([]);
    expect(pathsTo(SECRET, { outbox, publisher, server })).toEqual([]);
  });
});
