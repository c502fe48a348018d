import { Controller, Injectable, Param, Post, type Type } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import {
  getTransactionHostToken,
  InjectTransaction,
  Propagation,
  Transactional,
  TransactionHost,
} from '@nestjs-cls/transactional';
import { JetStreamHandler, type JetStreamHandlerOptions, JetStreamPublisher } from 'nest-jetstream';
import { clsDatabase, JetStreamSqlModule, Outbox, pgDatabase, type SqlDatabase } from 'nest-jetstream/sql';
import { ClsModule, ClsServiceManager } from 'nestjs-cls';
import { Pool } from 'pg';
import request from 'supertest';
import { startHarness } from '../harness/start';
import { startHybridApp } from '../nest/hybrid-app';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, sorted, until } from '../support/wait';
import { CLS_LIBRARIES, clsModule, clsPlugin, type ClsOptions } from './cls-support';
import { onPostgres } from './libraries';
import { MODES, payloads, type Run, STREAMS, txHandler } from './support';

const TWICE = { retry: { attempts: 2, backoff: [1] } };
const MOUNTS: [string, ClsOptions][] = [
  ['nothing', {}],
  ['ClsGuard', { guard: { mount: true, generateId: true } }],
  ['ClsInterceptor', { interceptor: { mount: true, generateId: true } }],
  ['both', { guard: { mount: true, generateId: true }, interceptor: { mount: true } }],
];
const BOTH = MOUNTS[3]![1];

describeOnPostgres.each(CLS_LIBRARIES)('clsDatabase on %s', (name) => {
  /** The parts of an application that has a repository on `TransactionHost`. */
  async function setUp(cls: ClsOptions = BOTH, join: typeof clsDatabase = clsDatabase) {
    const library = await onPostgres[name]!();

    @Injectable()
    class Effects {
      constructor(
        readonly txHost: TransactionHost,
        @InjectTransaction() private readonly tx: unknown,
      ) {}

      add(n: number) {
        return library.add(this.txHost.tx, n);
      }

      @Transactional()
      addInMethod(n: number) {
        return library.add(this.tx, n);
      }
    }
    const sql = JetStreamSqlModule.forRootAsync({
      inject: [TransactionHost],
      useFactory: (txHost: TransactionHost) => ({ database: join(txHost, library.database), schema: library.schema }),
    });
    const module = { streams: STREAMS, imports: [clsModule(name, library, cls), sql], providers: [Effects] };
    const committed = async () => sorted(await library.effects());
    return { library, module, committed, Effects };
  }

  type Parts = Awaited<ReturnType<typeof setUp>>;
  type Repository = InstanceType<Parts['Effects']>;

  async function start(
    parts: Parts,
    run: (effects: Repository, run: Run) => unknown,
    options?: JetStreamHandlerOptions,
  ) {
    const nats = await startNats();
    const controllers = [txHandler('jobs.run', { ...TWICE, ...options }, (each) => run(effects, each))];
    const app = await startApp(nats, { ...parts.module, controllers });
    const effects = app.app.get(parts.Effects);
    return { nats, ...app };
  }

  it.each(MOUNTS)("keeps each repository call in its own message's transaction, with %s mounted", async (_, cls) => {
    const parts = await setUp(cls);
    const allRunning = gate();
    const ids = new Set<unknown>();
    let running = 0;
    const app = await start(parts, async (effects, { payload }) => {
      await effects.add(payload);
      if (++running === 4) allRunning.open();
      await allRunning.opened;
      if (payload % 2 === 0) ids.add(ClsServiceManager.getClsService().getId());
      await effects.addInMethod(10 + payload);
      if (payload % 2 === 1) throw new Error('odd');
    });

    await publishAll(app.nats, 'jobs.run', range(4));
    await allSettled(app.nats);

    expect(await parts.committed()).toEqual([0, 2, 10, 12]);
    expect(ids.size).toBe(cls.guard || cls.interceptor ? 2 : 1);
    expect(app.logs).not.toContainEqual(expect.stringContaining('clsDatabase'));
  });

  it.each<[string, JetStreamHandlerOptions]>([
    ['a staged', { transactional: 'staged' }],
    ['an ordered', { ordered: { key: () => 'one' } }],
    ['a batch', { batch: { size: 1, wait: '1h' } }],
  ])('joins each new transaction of %s handler, after a conflict and after a failure', async (_, options) => {
    const parts = await setUp();
    let runs = 0;
    const run = async (effects: Repository) => {
      await effects.addInMethod(++runs);
      if (runs === 1) await parts.library.raw(effects.txHost.tx, "do $$ begin raise sqlstate '40P01'; end $$");
      if (runs === 2) throw new Error('once');
    };
    const app = await start(parts, run, options);

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(() => parts.library.count('njs_inbox'));

    expect(await parts.committed()).toEqual([3]);
  });

  it('commits by itself only what a propagation takes out of the transaction', async () => {
    const parts = await setUp();
    const { Required, Mandatory, Supports, Nested, RequiresNew, NotSupported, Never } = Propagation;
    const propagations = [Required, Mandatory, Supports, Nested, RequiresNew, NotSupported, Never];
    const run = async (effects: Repository) => {
      for (const [index, propagation] of propagations.entries()) {
        await effects.txHost.withTransaction(propagation, () => effects.add(index));
        await effects.add(100 + index);
      }
    };
    const app = await start(parts, run, { retry: { attempts: 1 } });

    await publishAll(app.nats, 'jobs.run', [1]);

    expect((await deadLetters(app, 1))[0]!.error.message).toContain('NEVER');
    expect((await parts.committed()).map((index) => propagations[index])).toEqual([RequiresNew, NotSupported]);
  });

  it('keeps a new context out of the transaction that its caller has left', async () => {
    const parts = await setUp();
    const inNewContext = (work: () => Promise<unknown>) =>
      ClsServiceManager.getClsService().run({ ifNested: 'override' }, work);
    const run = async (effects: Repository) => {
      const { txHost } = effects;
      await txHost.withoutTransaction(() => inNewContext(() => effects.add(1)));
      await txHost.withTransaction(Propagation.RequiresNew, () => inNewContext(() => effects.add(2)));
      await txHost.withTransaction(() => inNewContext(() => effects.add(3)));
      throw new Error('declined');
    };
    const app = await start(parts, run, { retry: { attempts: 1 } });

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    expect(await parts.committed()).toEqual([1, 2]);
  });

  it('rolls back only a nested transaction that fails, with its outbox row', async () => {
    const parts = await setUp();
    const app = await start(parts, async (effects, { outbox, ctx }) => {
      const { txHost } = effects;
      for (const n of [1, 0, 2]) {
        const nested = async () => {
          await effects.add(n);
          await outbox.publish(txHost.tx, 'out.a', n, { key: 'one' });
          await parts.library.raw(txHost.tx, `select 1 / ${n}`);
        };
        await txHost.withTransaction(Propagation.Nested, nested).catch(() => {});
      }
      if (ctx.attempt === 1) throw new Error('once');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(async () => (await payloads(app.nats)).length === 2);

    expect([await parts.committed(), await payloads(app.nats)]).toEqual([
      [1, 2],
      [1, 2],
    ]);
  });

  it('refuses a repository call that comes after the handler has ended', async () => {
    const parts = await setUp();
    const ended = gate();
    let late!: Promise<unknown>;
    const app = await start(parts, (effects) => void (late = ended.opened.then(() => effects.addInMethod(1))));
    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    ended.open();

    await expect(late).rejects.toThrow(/ended|closed|released/);
    expect(await parts.committed()).toEqual([]);
  });

  it.each([
    ['above', Propagation.Required],
    ['below', Propagation.Required],
    ['above', Propagation.RequiresNew],
    ['below', Propagation.RequiresNew],
  ])('acks nothing whose commit fails, with @Transactional %s the handler and %s', async (place, propagation) => {
    const { library, module, committed } = await setUp();
    await library.query('alter table effects add unique (n) initially deferred');
    const decorators = [Transactional(propagation), JetStreamHandler('jobs.run', { transactional: true, ...TWICE })];
    const [outer, inner] = (place === 'above' ? decorators : decorators.reverse()) as [any, any];
    @Controller()
    class Jobs {
      constructor(private readonly txHost: TransactionHost) {}

      @outer
      @inner
      async handle(@Payload() n: number) {
        for (const _ of range(2)) await library.add(this.txHost.tx, n);
      }
    }
    const nats = await startNats();
    const app = await startApp(nats, { ...module, controllers: [Jobs] });

    await publishAll(nats, 'jobs.run', [1]);
    await allSettled(nats);

    expect([await app.admin.listDeadLetters(), await committed()]).toMatchObject([[{ attempts: 2 }], []]);
  });

  it("runs a handler at the isolation level of the plugin's defaults", async () => {
    const isolationLevel = name === 'Prisma' ? 'RepeatableRead' : 'REPEATABLE READ';
    const parts = await setUp({ defaultTxOptions: { isolationLevel } });
    const note = "insert into effects (name) values (current_setting('transaction_isolation'))";
    const app = await start(parts, ({ txHost }) => parts.library.raw(txHost.tx, note));

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await parts.library.query('select name from effects')).toEqual([{ name: 'repeatable read' }]);
    expect(app.logs).not.toContainEqual(expect.stringContaining('READ COMMITTED'));
  });

  it("publishes from an HTTP request's @Transactional method, and refuses to outside one", async () => {
    const { module, committed, library } = await setUp({ middleware: { mount: true } });
    @Controller()
    class Orders {
      constructor(
        private readonly txHost: TransactionHost,
        private readonly outbox: Outbox,
      ) {}

      @Post('inside/:n')
      @Transactional()
      async inside(@Param('n') n: string) {
        await library.add(this.txHost.tx, Number(n));
        await this.outbox.publish(this.txHost.tx, 'out.a', Number(n));
        if (n === '1') throw new Error('declined');
      }

      @Post('outside')
      outside() {
        return this.outbox.publish(this.txHost.tx, 'out.a', 3).catch(({ name, message }) => ({ name, message }));
      }
    }
    const nats = await startNats();
    const { app } = await startHybridApp(nats, { ...module, controllers: [Orders] });
    const post = (path: string) => request(app.getHttpServer()).post(path);

    await post('/inside/1').expect(500);
    const { body } = await post('/outside');
    await post('/inside/2').expect(201);
    await until(async () => (await payloads(nats)).length > 0);

    expect(body).toEqual({ name: 'PublishError', message: expect.stringContaining('not an open transaction') });
    expect([await committed(), await payloads(nats), await library.count('njs_outbox')]).toEqual([[2], [2], 1]);
  });

  it.each(MODES)(
    'joins in the harness, but not from the next handler, with transactional: %s',
    async (transactional) => {
      const { module, committed, Effects } = await setUp();
      const controllers: Type[] = [
        txHandler('jobs.run', { transactional, ...TWICE }, async ({ ctx }) => {
          await effects.addInMethod(ctx.attempt);
          await harness.get(JetStreamPublisher).publish('jobs.next', 10 * ctx.attempt);
          if (ctx.attempt === 1) throw new Error('once');
        }),
        handler('jobs.next', {}, (n) => effects.add(n)),
      ];
      const harness = await startHarness({ ...module, controllers }, { stallTimeout: '10s' });
      const effects = harness.get(Effects);

      await harness.publish('jobs.run');
      await harness.advance('1s');

      expect(await committed()).toEqual([2, 10, 20]);
    },
  );

  it.each([
    ['warns at start', { transactional: true }, 1],
    ['does not warn, with no transactional handler,', {}, 0],
  ])('%s if the plugin is registered and not joined', async (_, options, count) => {
    const { module } = await setUp({}, (_, database) => database);

    const { logs } = await startApp(await startNats(), {
      ...module,
      controllers: [handler('jobs.run', options, () => {})],
    });

    expect(logs.filter((line) => line.includes('clsDatabase(txHost, database)'))).toHaveLength(count);
  });

  it.each([
    ['warns of a second connection on the same client', { isSame: true, isJoined: false }, 1, [2, 10, 20]],
    ['joins a second connection on the same client', { isSame: true, isJoined: true }, 0, [2, 20]],
    ['does not warn of a second connection on another client', { isSame: false, isJoined: false }, 0, [2]],
  ])('%s', async (_, { isSame, isJoined }, warnings, committed) => {
    const library = await onPostgres[name]!();
    const other = isSame ? library : await onPostgres[name]!();
    const plugins = [clsPlugin(name, library), clsPlugin(name, other, { connectionName: 'second' })];
    let hosts!: [TransactionHost, TransactionHost];
    const sql = JetStreamSqlModule.forRootAsync({
      inject: [TransactionHost, getTransactionHostToken('second')],
      useFactory: (first: TransactionHost, second: TransactionHost) => {
        hosts = [first, second];
        const database = clsDatabase(first, library.database);
        return { database: isJoined ? clsDatabase(second, database) : database, schema: library.schema };
      },
    });
    const job = txHandler('jobs.run', TWICE, async ({ ctx }) => {
      await library.add(hosts[0].tx, ctx.attempt);
      await other.add(hosts[1].tx, 10 * ctx.attempt);
      if (ctx.attempt === 1) throw new Error('once');
    });
    const nats = await startNats();
    const imports = [ClsModule.forRoot({ global: true, plugins }), sql];
    const { logs } = await startApp(nats, { streams: STREAMS, imports, controllers: [job] });

    await publishAll(nats, 'jobs.run', [1]);
    await allSettled(nats);

    expect(logs.filter((line) => line.includes('clsDatabase(txHost, database)'))).toHaveLength(warnings);
    expect(sorted(await library.effects())).toEqual(committed);
  });

  it.each<[string, ClsOptions, (txHost: any, database: SqlDatabase) => SqlDatabase, string]>([
    ['its arguments the wrong way round', {}, (txHost, db) => clsDatabase(db as never, txHost), 'TransactionHost'],
    ['a client in place of an adapter', {}, (txHost) => clsDatabase(txHost, txHost.tx), 'takes an adapter second'],
    ["another client's adapter", {}, (txHost) => clsDatabase(txHost, pgDatabase(new Pool())), 'the same client'],
    ['an unknown isolation level', { defaultTxOptions: { isolationLevel: 'Snapshot' } }, clsDatabase, 'Snapshot'],
  ])('refuses to start with %s', async (_, cls, join, message) => {
    const { module } = await setUp(cls, join);

    await expect(startApp(await startNats(), module)).rejects.toThrow(message);
  });
});
