// A worker process whose handler calls a provider. SIGUSR2 ends the provider's outage.
import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Payload } from '@nestjs/microservices';
import {
  JetStreamHandler,
  type JetStreamHandlerOptions,
  JetStreamModule,
  JetStreamServer,
  jetStreamTransport,
  RetryAfter,
} from 'nest-jetstream';

export interface BreakerConfig {
  url: string;
  handler: JetStreamHandlerOptions;
  isDown: boolean;
}

const config: BreakerConfig = JSON.parse(process.argv[2]!);
// Written at once, as the next thing to happen may be SIGKILL.
const tell = (event: string, details = {}) => writeSync(1, `${JSON.stringify({ event, ...details })}\n`);
process.on('SIGUSR2', () => (config.isDown = false));

@Controller()
class JobsController {
  @JetStreamHandler('jobs.{key}', config.handler)
  run(@Payload() n: number) {
    tell(config.isDown ? 'failed' : 'done', { n });
    if (config.isDown) throw new RetryAfter('500ms', { message: 'the provider \u001b[31mis down' });
  }
}

@Module({
  imports: [
    JetStreamModule.forRoot({
      service: 'shop',
      connection: { servers: config.url },
      streams: [{ name: 'JOBS', subjects: ['jobs.>'] }],
      shutdownTimeout: '1h',
      logging: { onRetry: () => tell('retried') },
    }),
  ],
  controllers: [JobsController],
})
class WorkerModule {}

void NestFactory.createMicroservice(WorkerModule, { ...jetStreamTransport(), logger: false }).then(async (app) => {
  // Only an empty event loop ends the process, so a timer that is left behind shows.
  process.once('SIGTERM', () => void app.close());
  app.get(JetStreamServer).on('circuitOpened', () => tell('opened'));
  await app.listen();
  tell('ready');
});
