import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { JetStreamServer } from 'nest-jetstream';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import request from 'supertest';
import { loadRecipe } from '../recipes/load';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { describeWithOwnPostgres, startOwnPostgres } from '../support/postgres';
import { until } from '../support/wait';
import { payloads } from './support';

const PRISMA = join(__dirname, '../prisma');

/** Loads the recipe's own code, from a folder in which it finds Prisma. It reads its addresses from the environment. */
async function prepareRecipe(natsUrl?: string) {
  // The recipe uses the schemas `public` and `nest_jetstream`, so it gets a server of its own.
  const db = await startOwnPostgres();
  await db.query(`create table public.accounts (id text primary key, balance int not null);
    insert into public.accounts values ('fees', 0), ('ann', 0)`);
  const env = jest.replaceProperty(process, 'env', { ...process.env, DATABASE_URL: db.url, NATS_URL: natsUrl });
  onCleanup(() => env.restore());

  const folder = mkdtempSync(join(PRISMA, 'generated/recipe-'));
  onCleanup(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, 'generated'));
  symlinkSync(join(PRISMA, 'generated/prisma'), join(folder, 'generated/prisma'), 'junction');
  const { AppModule } = await loadRecipe('prisma-cls', folder);
  const balances = () => db.query('select id, balance from public.accounts order by id');
  return { db, balances, AppModule };
}

describeWithOwnPostgres('the recipe for Prisma with nestjs-cls', () => {
  it('credits accounts for a message and for an HTTP request, and publishes each credit', async () => {
    const nats = await startNats();
    const { AppModule, balances } = await prepareRecipe(nats.url);
    const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
    onCleanup(() => app.close());
    app.connectMicroservice({ strategy: app.get(JetStreamServer) }, { inheritAppConfig: true });
    await app.startAllMicroservices();
    await app.listen(0, '127.0.0.1');

    await nats.js.publish('payments.1.captured', JSON.stringify({ seller: 'ann', amount: 100, fee: 3 }));
    await request(app.getHttpServer()).post('/accounts/ann/credits').send({ amount: 5 }).expect(201);
    await until(async () => (await payloads(nats, 'LEDGER')).length === 4);

    expect(await balances()).toEqual([
      { id: 'ann', balance: 102 },
      { id: 'fees', balance: 3 },
    ]);
  });

  it('takes the fee once when the second credit fails at first, in the harness', async () => {
    const { AppModule, balances, db } = await prepareRecipe();
    const builder = Test.createTestingModule({ imports: [AppModule] }).setLogger({ log() {}, warn() {}, error() {} });
    const harness = await JetStreamTestHarness.create(builder, { stallTimeout: '10s' });
    onCleanup(() => harness.close());

    const handlings = await harness.publish('payments.1.captured', { seller: 'bob', amount: 100, fee: 3 });
    await db.query("insert into public.accounts values ('bob', 0)");
    handlings.push(...(await harness.advance('1m')));

    expect(handlings).toMatchObject([{ status: 'retrying' }, { status: 'acked' }]);
    expect((await balances()).map(({ balance }) => balance)).toEqual([0, 97, 3]);
    expect(harness.published('accounts.*.credited')).toHaveLength(2);
  });
});
