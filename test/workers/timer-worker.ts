// Sets timers with the publisher, or runs the outbox's relay, until it is killed.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { JetStreamModule, JetStreamPublisher } from 'nest-jetstream';
import { JetStreamSqlModule, Outbox, pgDatabase } from 'nest-jetstream/sql';
import { Pool, type PoolConfig } from 'pg';

export interface TimerWorkerConfig {
  url: string;
  /** Each is set, or cancelled if it has no delay. With `db`, they share one transaction. */
  changes: { subject: string; n?: number; delay?: number }[];
  db?: { schema: string; config: PoolConfig };
}

const { url, changes, db } = JSON.parse(process.argv[2]!) as TimerWorkerConfig;
const pool = db && new Pool(db.config);

/** The relay can never mark a row as sent, so a kill comes before the mark however late it is. */
function withoutMarks(database: ReturnType<typeof pgDatabase>): typeof database {
  const query = database.query.bind(database);
  database.query = (sql, ...rest) =>
    sql.includes('set sent_at') ? Promise.reject(new Error('Rows are not marked.')) : query(sql, ...rest);
  return database;
}

@Module({
  imports: [
    JetStreamModule.forRoot({ service: 'shop', connection: { servers: url } }),
    ...(pool ? [JetStreamSqlModule.forRoot({ database: withoutMarks(pgDatabase(pool)), schema: db.schema })] : []),
  ],
})
class AppModule {}

async function main() {
  const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
  const tx = await pool?.connect();
  await tx?.query('begin');
  for (const { subject, n, delay } of changes) {
    const options = { timer: 't', delay };
    if (tx)
      await (delay === undefined
        ? app.get(Outbox).cancel(tx, subject, 't')
        : app.get(Outbox).publish(tx, subject, n, options));
    else if (delay === undefined) await app.get(JetStreamPublisher).cancel(subject, 't');
    else await app.get(JetStreamPublisher).publish(subject, n, options);
  }
  await tx?.query('commit');
  console.log(JSON.stringify({ event: 'done' }));
}

void main();
