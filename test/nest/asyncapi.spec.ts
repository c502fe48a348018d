import { Controller, Injectable, Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { jetStreamAsyncApi, JetStreamHandler, JetStreamModule } from 'nest-jetstream';
import { defineMessage, typeOnly } from 'nest-jetstream/contracts';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import { onCleanup } from '../support/cleanup';

const Placed = defineMessage('jobs.{id}.placed', { schema: typeOnly<string>(), jsonSchema: { type: 'string' } });
const Paid = defineMessage('jobs.paid', { schema: typeOnly<string>(), jsonSchema: { type: 'string' } });
const OPERATIONS = ['receive.paid', 'receive.placed', 'send.jobs.paid', 'serve.ask._what'];
const Ask = defineMessage('ask.{what}', { schema: typeOnly<string>(), jsonSchema: { type: 'string' } });

function shop() {
  const events: string[] = [];

  @Injectable()
  class Config {
    constructor() {
      events.push('Config built');
    }
    onModuleInit = () => events.push('Config started');
    createJetStreamOptions = () => ({
      service: 'shop',
      connection: { servers: '127.0.0.1:1' },
      streams: [{ name: 'JOBS', subjects: ['jobs.>'] }],
      eventPatterns: true,
      sends: [Paid],
    });
  }

  @Controller()
  class Jobs {
    constructor() {
      events.push('Jobs built');
    }

    @JetStreamHandler(Placed, { durable: 'placed' })
    placed(@Payload() job: string) {
      events.push(job);
    }

    @EventPattern(Paid, { durable: 'paid' })
    paid(@Payload() job: string) {
      events.push(job);
    }

    @MessagePattern(Ask)
    ask() {
      return 42;
    }
  }

  @Module({ imports: [JetStreamModule.forRootAsync({ useClass: Config })], controllers: [Jobs] })
  class AppModule {}
  return { AppModule, events };
}

describe('jetStreamAsyncApi', () => {
  it("builds only the module's options, and starts nothing", async () => {
    const { AppModule, events } = shop();

    const document = await jetStreamAsyncApi(AppModule);

    expect(Object.keys(document.operations)).toEqual(OPERATIONS);
    expect(events).toEqual(['Config built']);
  });

  it('gives the same document before and while an application runs, whose handlers keep working', async () => {
    const { AppModule, events } = shop();
    const before = await jetStreamAsyncApi(AppModule);
    const harness = await JetStreamTestHarness.create(Test.createTestingModule({ imports: [AppModule] }));
    onCleanup(() => harness.close());

    expect(await jetStreamAsyncApi(AppModule)).toEqual(before);
    expect(await jetStreamAsyncApi(harness.app)).toEqual(before);

    await harness.publish('jobs.1.placed', 'placed');
    await harness.publish('jobs.paid', 'paid');
    expect(events.slice(-2)).toEqual(['placed', 'paid']);
    expect(await harness.request('ask.price', 'a')).toBe(42);
  });

  it('builds nothing for an application that is created, and not yet started', async () => {
    const { AppModule, events } = shop();
    const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
    onCleanup(() => app.close());

    const document = await jetStreamAsyncApi(app);

    expect(Object.keys(document.operations)).toEqual(OPERATIONS);
    expect(events).toEqual(['Config built', 'Jobs built']);
  });

  it("warns in Nest's log by default", async () => {
    const lines: string[] = [];
    Logger.overrideLogger({ log() {}, error() {}, warn: (line: string) => lines.push(line) });
    onCleanup(() => Logger.overrideLogger(false));
    const sends = [defineMessage('bare', { schema: typeOnly() })];

    await jetStreamAsyncApi(JetStreamModule.forRoot({ service: 'shop', sends }));

    expect(lines).toEqual([expect.stringContaining('left out: bare.')]);
  });
});
