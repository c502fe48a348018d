import type { INestApplication, INestMicroservice, NestApplicationOptions } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { TestingModule } from '@nestjs/testing';
import { JetStreamConfigurationError } from '../core/errors.js';
import { type JetStreamServer, jetStreamTransport } from '../nest/server.js';
import { readyIfFastify, refuseFakeTicksIfFastify } from './fastify.js';

export type NestApp = INestMicroservice | INestApplication;

/** What an application's `main.ts` decides. */
export interface LaunchOptions {
  readonly http?: true | AbstractHttpAdapter | undefined;
  readonly inheritAppConfig?: boolean | undefined;
  readonly appOptions?: NestApplicationOptions | undefined;
  configure?(app: NestApp): unknown;
}

/** An application that is set up, with its transport attached. */
export interface Launch {
  readonly app: NestApp;
  start(): Promise<unknown>;
}

/** Does what `main.ts` does, for a microservice or for a hybrid application. No port is opened. */
export async function prepareLaunch(
  module: TestingModule,
  strategy: JetStreamServer,
  options: LaunchOptions,
): Promise<Launch> {
  const { http, appOptions, inheritAppConfig } = options;
  if (!http) {
    const app = module.createNestMicroservice(jetStreamTransport());
    await options.configure?.(app);
    return { app, start: () => app.listen() };
  }
  const app = http === true ? module.createNestApplication(appOptions) : module.createNestApplication(http, appOptions);
  refuseFakeTicksIfFastify(app.getHttpAdapter());
  await options.configure?.(app);
  if (!strategy.isAttached) {
    app.connectMicroservice({ strategy }, { inheritAppConfig });
  } else if (inheritAppConfig !== undefined) {
    throw new JetStreamConfigurationError(
      'JetStreamTestHarness: `inheritAppConfig` has no effect, because `configure` calls connectMicroservice(). Remove the option.',
    );
  }
  return { app, start: () => startHybrid(app) };
}

async function startHybrid(app: INestApplication): Promise<void> {
  await app.startAllMicroservices();
  await app.init();
  await readyIfFastify(app.getHttpAdapter());
}
