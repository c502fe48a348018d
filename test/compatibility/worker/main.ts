// The service `shop` as a real process, on a release or on the current code.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Pool } from 'pg';
import { config, library, report, sqlLibrary } from './build';
import { type Commands, commandsOf } from './commands';
import { controllerFor } from './handlers';
import type { Command } from './protocol';

const pool = config.db && new Pool(config.db.config);

@Module({
  imports: [
    library.JetStreamModule.forRoot({
      service: 'shop',
      connection: { servers: config.url },
      onError: (error, { source }) => report({ event: 'error', source, message: error.message }),
      ...config.module,
    }),
    ...(pool
      ? [sqlLibrary.JetStreamSqlModule.forRoot({ database: sqlLibrary.pgDatabase(pool), schema: config.db!.schema })]
      : []),
  ],
  controllers: Object.entries(config.handlers).map(([subject, options]) => controllerFor(subject, options)),
})
class ShopModule {}

async function answer(commands: Commands, { id, name, args }: Command): Promise<void> {
  const command = commands[name as keyof Commands] as (...args: unknown[]) => Promise<unknown>;
  try {
    report({ event: 'reply', id, result: await command(...args) });
  } catch (error) {
    report({ event: 'reply', id, error: String(error) });
  }
}

async function main(): Promise<void> {
  const options = { ...library.jetStreamTransport(), logger: false as const, abortOnError: false };
  const app = await NestFactory.createMicroservice(ShopModule, options);
  app.enableShutdownHooks(['SIGTERM']);
  await app.listen();
  const commands = commandsOf(app, pool);
  process.on('message', (command: Command) => void answer(commands, command));
  report({ event: 'ready' });
}

// The worker must not outlive a test run that was killed.
process.on('disconnect', () => process.exit(1));
void main();
