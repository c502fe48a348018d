import { prismaDatabase } from 'nest-jetstream/sql';
import { allSettled, deadLetters, publishAll } from '../support/app';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { gate, until } from '../support/wait';
import { inPrisma, onPostgres, startWith as start } from './libraries';
import { PrismaClient, PrismaPg } from './prisma';
import { payloads } from './support';

const open = onPostgres.Prisma!;

/** The usual extension for row-level security, which wraps each operation in an array transaction. */
const withTenant = (prisma: any) => ({
  async $allOperations({ args, query }: any) {
    return (await prisma.$transaction([prisma.$executeRaw`select set_config('my.tenant', '7', true)`, query(args)]))[1];
  },
});

describeOnPostgres('prismaDatabase', () => {
  it("commits a handler that runs for longer than Prisma's transaction timeout", async () => {
    const library = await open({}, { transactionOptions: { timeout: 50 } });
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.raw(tx, 'select pg_sleep(0.2)');
      await library.add(tx, ctx.attempt);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([1]);
  });

  it('destroys a connection after a timeout, in the private pool of a client that was already connected', async () => {
    const db = await startDatabase();
    const library = inPrisma(db, { ...db.config, max: 1, query_timeout: 300 });
    await library.client.$connect();
    const database = prismaDatabase(library.client);
    await db.query('create table barrier ()');
    const holder = await db.begin();
    await holder.query('lock table barrier');

    const timedOut = database.transaction((tx) =>
      library.add(tx, 1).then(() => library.raw(tx, 'select from barrier')),
    );
    await expect(timedOut).rejects.toThrow('timeout');
    await holder.query('commit');
    await library.ownTransaction((tx: unknown) => library.add(tx, 2));

    expect([database.poolSize, await db.effects()]).toEqual([1, [2]]);
  });

  it('listens for outbox rows with the settings of the private pool', async () => {
    const db = await startDatabase();
    const library = inPrisma(db, db.config);
    const { nats, outbox } = await start(library);
    await until(() => db.count("pg_stat_activity where query like 'listen njs1%'"));

    await library.ownTransaction((tx: object) => outbox.publish(tx, 'out.a', 1));

    expect(await until(async () => (await payloads(nats))[0])).toBe(1);
  });

  it('lets the client disconnect while the transport listens, and goes on afterwards', async () => {
    const db = await startDatabase();
    const library = inPrisma(db, db.config);
    const app = await start(library, true, ({ tx }) => library.add(tx, 1));
    await until(() => db.count("pg_stat_activity where query like 'listen njs1%'"));

    let isDisconnected = false;
    void library.client.$disconnect().then(() => (isDisconnected = true));
    await until(() => isDisconnected);
    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([1]);
  });

  it("applies the client's extensions and isolation level to a handler", async () => {
    const library = await open({}, { transactionOptions: { isolationLevel: 'Serializable' } });
    const named = ({ args, query }: any) => query({ data: { ...args.data, name: 'extended' } });
    const database = prismaDatabase((library.client as any).$extends({ query: { effect: { create: named } } }));
    let level: unknown;
    const app = await start({ ...library, database }, true, async ({ tx }) => {
      [level] = await tx.$queryRaw`select current_setting('transaction_isolation') as name`;
      await library.add(tx, 1);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect([level, await library.query('select name from effects')]).toEqual([
      { name: 'serializable' },
      [{ name: 'extended' }],
    ]);
  });

  it('reruns the loser of a real serialization failure with no attempt spent', async () => {
    const library = await open({}, { transactionOptions: { isolationLevel: 'RepeatableRead' } });
    await library.query('insert into effects (id, n) values (1, 0)');
    const bothHaveRead = gate();
    const attempts: number[] = [];
    const app = await start(library, true, async ({ tx, ctx }) => {
      const { n } = await tx.effect.findUnique({ where: { id: 1 } });
      if (attempts.push(ctx.attempt) === 2) bothHaveRead.open();
      await bothHaveRead.opened;
      await tx.effect.update({ where: { id: 1 }, data: { n: n + 1 } });
    });

    await publishAll(app.nats, 'jobs.run', [1, 2]);
    await allSettled(app.nats);

    expect([new Set(attempts), attempts.length > 2, await app.committed()]).toEqual([new Set([1]), true, [2]]);
  });

  it('commits the rest after a nested transaction has failed', async () => {
    const library = await open();
    const app = await start(library, true, async ({ tx }) => {
      const nested = (inner: unknown) => library.add(inner, 1).then(() => library.raw(inner, 'select 1 / 0'));
      await tx.$transaction(nested).catch(() => library.add(tx, 2));
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([2]);
  });

  it('refuses a transaction in place of the client', async () => {
    const { ownTransaction } = await open();

    await expect(ownTransaction(async (tx) => prismaDatabase(tx))).rejects.toThrow('takes a PrismaClient');
  });
});

describeOnPostgres("Prisma's array transaction", () => {
  const create = (on: any, n = 1) => on.effect.create({ data: { n } });

  it.each<[string, (tx: any, prisma: any) => unknown]>([
    ['`tx`', (tx) => tx.$transaction([create(tx), tx.effect.count()])],
    ['the client', (tx, prisma) => prisma.$transaction([create(prisma), create(tx)])],
    ['a nested transaction', (tx) => tx.$transaction((inner: any) => inner.$transaction([create(inner)]))],
    ['raw SQL', (tx) => tx.$transaction([tx.$executeRaw`insert into effects (n) values (1)`])],
  ])("is refused with no retry if it has a handler's operation, with %s", async (_, run) => {
    const library = await open();
    const app = await start(library, true, ({ tx }) => run(tx, library.client));

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect([await app.committed(), await app.admin.listDeadLetters()]).toMatchObject([
      [],
      [{ attempts: 1, error: { message: expect.stringContaining('one after another') } }],
    ]);
  });

  it("is refused in a models' extension, also in a branch that outlives the failed handler", async () => {
    const library = await open();
    const prisma = library.client as any;
    const database = prismaDatabase(prisma.$extends({ query: { $allModels: withTenant(prisma) } }));
    let leaked: unknown;
    const app = await start({ ...library, database }, true, ({ tx }) => create((leaked = tx)));

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    await expect(create(leaked)).rejects.toThrow('set_config');
    expect(await app.committed()).toEqual([]);
  });

  it("fails the start if an extension puts the transport's statements into one", async () => {
    const library = await open();
    const prisma = library.client as any;
    const database = prismaDatabase(prisma.$extends({ query: withTenant(prisma) }));

    await expect(start({ ...library, database })).rejects.toMatchObject({
      name: 'JetStreamConfigurationError',
      message: expect.stringContaining('array'),
    });
  });

  it("runs unchanged with the client's own operations, and in the application's own transaction", async () => {
    const { database, client, ownTransaction, effects } = await open();
    const prisma = client as any;

    await database.transaction(() => prisma.$transaction([create(prisma, 1)]));
    await ownTransaction((tx) => tx.$transaction([create(tx, 2)]));

    expect(await effects()).toEqual([1, 2]);
  });

  it("writes no outbox row if an extension takes it out of the application's own transaction", async () => {
    const library = await open();
    const prisma = library.client as any;
    const { outbox } = await start(library);

    const published = prisma
      .$extends({ query: withTenant(prisma) })
      .$transaction((tx: object) => outbox.publish(tx, 'out.a', 1));

    await expect(published).rejects.toThrow('not an open transaction');
    expect(await library.count('njs_outbox')).toBe(0);
  });
});

describe('prismaDatabase', () => {
  const otherDriver = Object.assign(new PrismaPg({}), { adapterName: '@prisma/adapter-neon' });

  it.each([
    ['nothing', () => undefined],
    ['the class', () => PrismaClient],
    ['a client on another driver', () => new PrismaClient({ adapter: otherDriver })],
  ])('refuses %s', (_, client) => {
    expect(() => prismaDatabase(client())).toThrow('whose `adapter` is a PrismaPg');
  });
});
