import { Controller, Get, Post } from '@nestjs/common';
import { JetStreamHealthIndicator } from 'nest-jetstream';
import { JetStreamSqlModule, Outbox, pgDatabase } from 'nest-jetstream/sql';
import { startHybridApp } from '../nest/hybrid-app';
import { addEffect, allSent, payloads, startSqlApp, STREAMS, txHandler } from '../sql/support';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { type Database, describeOnPostgres, startDatabase } from '../support/postgres';
import { serverHas } from '../support/server-features';
import { until } from '../support/wait';

const connect = 'background';

async function commit(db: Database, work: (tx: object) => Promise<unknown>) {
  const tx = await db.begin();
  await work(tx);
  await tx.query('commit');
}

describeOnPostgres('the outbox of an application that starts in the background', () => {
  it("takes messages over HTTP while NATS is down, and relays them while a handler's stream is missing", async () => {
    const [server, db] = [new NatsServer(await freePort()), await startDatabase()];
    let orders = 0;
    @Controller()
    class Shop {
      constructor(
        private readonly outbox: Outbox,
        private readonly health: JetStreamHealthIndicator,
      ) {}

      @Post()
      order() {
        return commit(db, (tx) => this.outbox.publish(tx, 'out.placed', ++orders, { key: 'all' }));
      }

      @Get()
      async check() {
        return (await this.health.check()).jetstream.problems.join(' ');
      }
    }
    const { app, errors } = await startHybridApp(server, {
      connect,
      streams: STREAMS,
      imports: [JetStreamSqlModule.forRoot({ database: pgDatabase(db.pool()), schema: db.schema })],
      controllers: [Shop, txHandler('late.run', {}, ({ tx, payload }) => addEffect(tx, payload))],
    });
    const url = await app.getUrl();
    const problems = async () => (await fetch(url)).text();

    for (const _ of [1, 2]) expect((await fetch(url, { method: 'POST' })).status).toBe(201);
    expect(await problems()).toMatch('Could not connect to NATS');

    const nats = await (await server.start()).connect();
    await allSent(db);
    expect(await payloads(nats)).toEqual([1, 2]);
    expect(await db.count('njs_outbox where attempts > 0')).toBe(0);
    await until(async () => (await problems()).includes('no stream holds the subject late.run'));

    await nats.jsm.streams.add({ name: 'LATE', subjects: ['late.>'] });
    await nats.js.publish('late.run', '7');
    await until(async () => (await db.effects()).length === 1);
    expect(await problems()).toBe('');
    expect(errors.map(({ source }) => source)).toEqual(['connection', 'consumer']);
  });

  it('spends no attempt while a declared stream is missing', async () => {
    const [nats, db] = [await startNats(), await startDatabase()];
    await nats.jsm.streams.add({ name: 'RIVAL', subjects: ['out.rival'] });
    const { outbox, errors } = await startSqlApp(nats, db, { connect, sql: { pollInterval: '1h' } });
    await until(() => errors.length > 0);

    await commit(db, (tx) => outbox.publish(tx, 'out.placed', 1));
    const tries = nats.nc.subscribe('$JS.API.STREAM.CREATE.OUT');
    await until(() => tries.getReceived() >= 2);
    await nats.jsm.streams.delete('RIVAL');

    await allSent(db);
    expect(await db.count('njs_outbox where attempts > 0')).toBe(0);
    expect(errors).toMatchObject([{ message: expect.stringMatching(/^The declared streams .* Stream OUT/) }]);
  });

  it('takes rows that only the server can judge, and the relay reports the bad ones', async () => {
    const [server, db] = [new NatsServer(await freePort(), 'max_payload: 4096'), await startDatabase()];
    const { outbox, admin } = await startSqlApp(server, db, { connect });
    await commit(db, async (tx) => {
      await outbox.publish(tx, 'out.large', 'x'.repeat(5000));
      await outbox.publish(tx, 'out.delayed', 1, { delay: '1m' });
      await outbox.publish(tx, 'out.expiring', 2, { ttl: '1m' });
      await outbox.publish(tx, 'out.plain', 3);
    });

    const nats = await (await server.start()).connect();
    await until(async () => (await db.count('njs_outbox where attempts > 0')) === 3);

    expect((await admin.status()).outbox!.failing.map(({ error }) => error)).toEqual([
      expect.stringContaining('max_payload is 4096'),
      expect.stringContaining('`delay` needs'),
      expect.stringContaining(serverHas('messageTtl') ? 'TTL' : '`ttl` needs nats-server'),
    ]);
    expect(await payloads(nats)).toEqual([3]);
  });

  it('fails the start if the database lacks its tables', async () => {
    const [server, db] = [new NatsServer(await freePort()), await startDatabase()];
    await expect(startSqlApp(server, db, { connect, sql: { migrate: false } })).rejects.toThrow(/migrate/);
  });
});
