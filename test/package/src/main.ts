import assert from 'node:assert/strict';
import { NestFactory } from '@nestjs/core';
import { JetStreamPublisher, jetStreamTransport } from 'nest-jetstream';
import { migrationSql, pgDatabase } from 'nest-jetstream/sql';
import { AppModule, Greeter } from './app.module.js';

async function handleOneMessage(): Promise<void> {
  const app = await NestFactory.createMicroservice(AppModule, jetStreamTransport());
  const greeted = new Promise<string>((resolve) => (app.get(Greeter).greet = resolve));
  await app.listen();
  await app.get(JetStreamPublisher).publish('greetings.world', 'Hello');
  assert.equal(await greeted, 'Hello, world');
  await app.close();
  console.log('The message was handled.');
}

async function openDashboard(): Promise<void> {
  const app = await NestFactory.create(AppModule);
  app.connectMicroservice(jetStreamTransport());
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/jetstream`;
  const read = async (path: string) => (await fetch(url + path, { headers: { role: 'operator' } })).text();
  assert.equal((await fetch(url)).status, 403);
  assert.match(await read(''), /<script/);
  assert.match(await read('/api/status?service=greeter'), /"stream":"GREETINGS"/);
  await app.close();
  console.log('The dashboard was served.');
}

// No SQL client is installed here.
function useSqlEntry(): void {
  assert.match(migrationSql(), /create table/);
  assert.throws(() => pgDatabase({} as never), /takes a Pool/);
}

// Fires only if something keeps the process alive: a lost message, or a handle left open.
setTimeout(() => assert.fail('The application did not end.'), 60_000).unref();
useSqlEntry();
void handleOneMessage().then(openDashboard);
