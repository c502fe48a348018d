import type { AddressInfo } from 'node:net';
import type { DynamicModule, INestApplication, NestApplicationOptions } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { JetStreamAdmin, JetStreamPublisher, jetStreamTransport, NonRetryableError } from 'nest-jetstream';
import { JetStreamDashboardModule } from 'nest-jetstream/dashboard';
import { appModule, type AppOptions, deadLetters, handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { type Nats, startNats } from '../support/nats-server';
import { clientOf } from './client';

export type Platform = 'Express' | 'Fastify';
export const PLATFORMS: Platform[] = ['Express', 'Fastify'];
export const allowAll = { canActivate: () => true };

export interface ShopOptions extends AppOptions {
  platform?: Platform;
  /** The dashboard's options, on top of a guard that accepts everyone. */
  dashboard?: Parameters<typeof JetStreamDashboardModule.forRoot>[0];
  module?: DynamicModule;
  /** Where the page is expected. */
  at?: string;
  nats?: Nats;
  nest?: NestApplicationOptions;
  trustProxy?: boolean;
  setUp?: (app: INestApplication) => unknown;
}

/** An HTTP application with a dashboard. By default its consumers `run` and `mail` give up until they are fixed. */
export async function startShop(given: ShopOptions = {}) {
  const { platform, dashboard, module, at = '/jetstream', nats: server, nest, trustProxy, setUp, ...options } = given;
  const nats = server ?? (await startNats());
  const state = { isFixed: false, handled: [] as unknown[] };
  const work = (job: unknown) => {
    if (!state.isFixed) throw new NonRetryableError('the job failed');
    state.handled.push(job);
  };
  const { AppModule, nestOptions, logs } = appModule(nats, {
    controllers: ['run', 'mail'].map((durable) => handler(`jobs.${durable}.*`, { durable }, work)),
    ...options,
    imports: [
      module ?? JetStreamDashboardModule.forRoot({ guards: [allowAll], ...dashboard }),
      ...(options.imports ?? []),
    ],
  });
  const adapter = platform === 'Fastify' ? new FastifyAdapter({ trustProxy }) : new ExpressAdapter();
  if (trustProxy && adapter instanceof ExpressAdapter) adapter.set('trust proxy', true);
  const app = await NestFactory.create(AppModule, adapter, { ...nestOptions, ...nest });
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  onCleanup(close);
  await setUp?.(app);
  app.connectMicroservice(jetStreamTransport());
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');

  const origin = `http://127.0.0.1:${(app.getHttpServer().address() as AddressInfo).port}`;
  const [admin, publisher] = [app.get(JetStreamAdmin), app.get(JetStreamPublisher)];
  const left = async () => (await admin.listDeadLetters()).map(({ id }) => id);
  /** Returns the new dead letter's id. */
  const fail = async (subject: string, payload: string | Uint8Array = '1') => {
    const count = (await left()).length;
    await nats.js.publish(`jobs.${subject}`, payload);
    return (await deadLetters({ admin }, count + 1)).at(-1)!.id;
  };
  return { nats, app, close, admin, publisher, logs, state, fail, left, origin, ...clientOf(origin + at) };
}
