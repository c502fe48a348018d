import {
  CreateRequestContext,
  EnsureRequestContext,
  type EntityManager,
  Transactional,
  TransactionPropagation,
} from '@mikro-orm/postgresql';
import type { JetStreamBatchContext } from 'nest-jetstream';
import { mikroOrmDatabase } from 'nest-jetstream/sql';
import { allSettled, deadLetters, publishAll } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, until } from '../support/wait';
import { Effect, openMikroOrm as open, startWith as start } from './libraries';
import { payloads, type Run } from './support';

describeOnPostgres('mikroOrmDatabase', () => {
  it('flushes what the injected entity manager holds, in the transaction of its own message', async () => {
    const library = await open();
    const { em } = library.client;
    const allRunning = gate();
    let running = 0;
    const app = await start(library, true, async ({ payload, outbox }) => {
      em.getRepository(Effect).create({ n: payload });
      await outbox.publish(em, 'out.a', payload);
      if (++running === 4) allRunning.open();
      await allRunning.opened;
      if (payload % 2 === 0) return;
      await em.flush();
      throw new Error('odd');
    });

    await publishAll(app.nats, 'jobs.run', range(4));
    await deadLetters(app, 2);
    await allSettled(app.nats);
    await until(async () => (await payloads(app.nats)).length === 2);

    expect([await app.committed(), await library.count('njs_outbox')]).toEqual([[0, 2], 2]);
  });

  it("keeps methods with MikroORM's decorators in the handler's transaction", async () => {
    const library = await open();
    class Service {
      readonly em = library.client.em;

      @CreateRequestContext()
      async inRequest(n: number) {
        await library.add(this.em, n);
        if (n < 10) await this.inTransaction(10 * n);
      }

      @Transactional()
      async inTransaction(n: number) {
        this.em.create(Effect, { n });
        await this.inRequest(10 * n);
      }
    }
    const app = await start(library, true, async ({ ctx }) => {
      await new Service().inRequest(ctx.attempt);
      if (ctx.attempt === 1) throw new Error('once');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([2, 20, 200]);
  });

  it('acks nothing whose final flush fails', async () => {
    const library = await open();
    await library.query('alter table effects add constraint positive check (n > 0)');
    const app = await start(library, true, ({ tx }) => tx.create(Effect, { n: -1 }));

    await publishAll(app.nats, 'jobs.run', [1]);

    expect((await deadLetters(app, 1))[0]!.error.message).toContain('"positive"');
    expect(await library.count('njs_inbox')).toBe(0);
  });

  it('starts each message, retry and rerun with an empty identity map', async () => {
    const library = await open({}, { allowGlobalContext: true });
    await library.query('insert into effects (id, n) values (1, 0)');
    await library.client.em.findOneOrFail(Effect, 1);
    await library.query('update effects set n = 10');
    const seen: number[] = [];
    const app = await start(library, true, async ({ tx }) => {
      const effect = await tx.findOneOrFail(Effect, 1);
      seen.push(effect.n++);
      if (seen.length === 1) await library.raw(tx, "do $$ begin raise sqlstate '40001'; end $$");
      if (seen.length === 2) throw new Error('once');
    });

    for (const n of [1, 2]) await publishAll(app.nats, 'jobs.run', [n]).then(() => allSettled(app.nats));

    expect([seen, await app.committed()]).toEqual([[10, 10, 10, 11], [12]]);
  });

  it("keeps nothing of a batch's message that fails in a nested transaction with `clear`", async () => {
    const library = await open();
    await library.query('insert into effects (id, n) values (1, 0)');
    const run = async ({ payload, tx, ctx }: Run) => {
      for (const [index, n] of payload.entries()) {
        const add = async (em: EntityManager) => {
          (await em.findOneOrFail(Effect, 1)).n += n;
          if (n === 10) throw new Error('ten');
        };
        await tx
          .transactional(add, { clear: true })
          .catch((error: Error) => (ctx as unknown as JetStreamBatchContext).fail(index, error));
      }
    };
    const app = await start(library, true, run, { batch: { size: 3, wait: '100ms' } });

    await publishAll(app.nats, 'jobs.run', [1, 10, 100]);
    await deadLetters(app, 1);

    expect(await app.committed()).toEqual([101]);
  });

  it('gives a new transaction inside a handler its own connection', async () => {
    const library = await open();
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      const propagation = TransactionPropagation.REQUIRES_NEW;
      await tx.transactional((em: EntityManager) => library.add(em, 10 * ctx.attempt), { propagation });
      if (ctx.attempt === 1) throw new Error('once');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([2, 10, 20]);
  });

  it.each<[string, (injected: EntityManager, tx: EntityManager) => Promise<unknown>]>([
    ['begin and commit', (em) => em.begin().then(() => (em.create(Effect, { n: 1 }), em.commit()))],
    ['commit', (_, tx) => tx.commit()],
    ['rollback', (em) => em.rollback()],
    ['commit in a nested transaction', (em) => em.transactional(() => em.commit())],
    ['commit on a joined fork', (em) => em.fork({ keepTransactionContext: true }).commit()],
  ])('refuses %s in a handler, with no retry', async (_, run) => {
    const library = await open();
    const app = await start(library, true, ({ tx }) => library.add(tx, 1).then(() => run(library.client.em, tx)));

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect([await app.committed(), await app.admin.listDeadLetters()]).toMatchObject([
      [],
      [{ attempts: 1, error: { message: expect.stringContaining('Use em.transactional()') } }],
    ]);
  });

  it('lets a fork that has left the transaction begin and commit its own', async () => {
    const library = await open();

    await library.database.transaction(async (tx) => {
      const fork = (tx as EntityManager).fork();
      await fork.begin();
      fork.create(Effect, { n: 1 });
      await fork.commit();
    });

    expect(await library.effects()).toEqual([1]);
  });

  it('commits nothing of a handler that takes its entity manager out of the transaction', async () => {
    const library = await open();
    const work = async (tx: unknown) => {
      library.client.em.resetTransactionContext();
      (tx as EntityManager).create(Effect, { n: 1 });
    };

    await expect(library.database.transaction(work)).rejects.toThrow('not a transaction');
    expect(await library.effects()).toEqual([]);
  });

  it.each([
    ['@EnsureRequestContext()', EnsureRequestContext],
    ['@CreateRequestContext()', CreateRequestContext],
  ])('commits every unflushed change of methods with %s', async (_, InContext) => {
    const library = await open();
    await library.query('insert into effects (id, n) values (50, 0)');
    class Service {
      readonly em = library.client.em;

      @InContext()
      async credit(n: number) {
        (await this.em.findOneOrFail(Effect, 50)).n += n;
        this.em.create(Effect, { n });
      }
    }
    const app = await start(library, true, async ({ tx }) => {
      await tx.transactional(() => new Service().credit(1));
      for (const n of [10, 100]) await new Service().credit(n);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([1, 10, 100, 111]);
  });

  describe.each([TransactionPropagation.REQUIRES_NEW, TransactionPropagation.NOT_SUPPORTED])(
    'while work with the propagation %s runs',
    (propagation) => {
      it.each(['the handler', 'a nested transaction'])('keeps a write of %s in the transaction', async (where) => {
        const library = await open();
        const fail = (em: EntityManager) =>
          em
            .transactional(
              async (outside) => {
                await outside.insert(Effect, { n: 1 });
                await em.insert(Effect, { n: 2 });
              },
              { propagation },
            )
            .then(() => Promise.reject(new Error('declined')));
        const work = (tx: any) => (where === 'the handler' ? fail(tx) : tx.transactional(fail));

        await expect(library.database.transaction(work)).rejects.toThrow('declined');
        expect(await library.effects()).toEqual([1]);
      });
    },
  );

  it('keeps the injected entity manager in the transaction during NOT_SUPPORTED work', async () => {
    const { database, client } = await open();
    const propagation = TransactionPropagation.NOT_SUPPORTED;
    const look = async (outside: EntityManager) => [client.em.isInTransaction(), outside.isInTransaction()];

    expect(await database.transaction(() => client.em.transactional(look, { propagation }))).toEqual([true, false]);
  });

  it('refuses a cursor after the transaction has ended', async () => {
    const { database } = await open();
    const client = await database.transaction((tx: any) => tx.getTransactionContext().client.acquireConnection());
    const cursor = { submit: () => new Error('sent'), handleError() {} };

    expect(() => (client as any).query(cursor)).toThrow('has ended');
  });

  it('calls a subscriber after the commit, also with `disableTransactions`', async () => {
    const seen: number[][] = [];
    const afterTransactionCommit = async () => void seen.push(await library.effects());
    const library = await open({}, { disableTransactions: true, subscribers: [{ afterTransactionCommit }] });

    await library.database.transaction((tx) => library.add(tx as EntityManager, 1));

    expect(seen).toEqual([[1]]);
  });

  it('refuses an entity manager that has no transaction in `outbox.publish`', async () => {
    const library = await open();
    const { outbox } = await start(library);

    await expect(outbox.publish(library.client.em, 'out.a', 1)).rejects.toThrow('not an open transaction');
  });

  it('refuses the entity manager in place of the ORM', async () => {
    const { client } = await open();

    expect(() => mikroOrmDatabase(client.em as never)).toThrow('what MikroORM.init() resolves to');
  });
});
