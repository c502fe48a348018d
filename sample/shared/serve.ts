import { Logger, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { JetStreamServer } from 'nest-jetstream';

/** Runs a service's handlers and its HTTP routes in this process. */
export async function serve(module: Type): Promise<void> {
  const app = await NestFactory.create(module);
  app.connectMicroservice({ strategy: app.get(JetStreamServer) });
  // On SIGTERM, running handlers finish and the outbox is published before the process ends.
  app.enableShutdownHooks();
  await app.startAllMicroservices();
  await app.listen(process.env.PORT ?? 0, process.env.HOST ?? '127.0.0.1');
  Logger.log(`Listening at ${await app.getUrl()}`, module.name);
}
