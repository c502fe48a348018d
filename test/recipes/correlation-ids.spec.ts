/** @jest-environment node */
// nestjs-pino keeps its first logger for as long as it is loaded, so this file needs its own sandbox.
import { Controller, Logger as NestLogger, Post } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { JetStreamPublisher } from 'nest-jetstream';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import { Logger, PARAMS_PROVIDER_TOKEN } from 'nestjs-pino';
import request from 'supertest';
import { builderWith } from '../harness/start';
import { handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { loadRecipe } from './load';

let CorrelationModule: any, sendCorrelationId: any;
beforeAll(async () => void ({ CorrelationModule, sendCorrelationId } = await loadRecipe('correlation-ids')));
const records: any[] = [];

/** A service with the recipe's module, whose logger writes to `records` instead of the terminal. */
function serviceWith(service: string, controllers: any[]) {
  const [, { providers }] = Reflect.getMetadata('imports', CorrelationModule);
  const { pinoHttp } = providers.find(({ provide }: any) => provide === PARAMS_PROVIDER_TOKEN).useValue;
  return builderWith({ service, controllers, imports: [CorrelationModule], publishInterceptors: [sendCorrelationId] })
    .overrideProvider(PARAMS_PROVIDER_TOKEN)
    .useValue({ pinoHttp: [pinoHttp, { write: (line: string) => records.push(JSON.parse(line)) }] });
}

@Controller('orders')
class Orders {
  constructor(private readonly publisher: JetStreamPublisher) {}

  @Post()
  async place() {
    NestLogger.log('placing');
    await this.publisher.publish('orders.placed');
  }
}

it.each([
  ['Express', () => true as const],
  ['Fastify', () => new FastifyAdapter()],
])("puts each request's id in the log lines of both services, on %s", async (_, http) => {
  const configure = (app: any) => app.useLogger(app.get(Logger));
  const orders = await JetStreamTestHarness.create(serviceWith('orders', [Orders]), { http: http(), configure });
  const charge = handler('orders.placed', { retry: { attempts: 1 } }, () => {
    NestLogger.log('charging');
    throw new Error('declined');
  });
  const billing = await JetStreamTestHarness.create(serviceWith('billing', [charge]), {
    shareBrokerWith: orders,
    configure,
  });
  onCleanup(() => Promise.all([orders.close(), billing.close()]));
  records.length = 0;

  await request(orders.app.getHttpServer()).post('/orders').set('X-Correlation-Id', 'given').expect(201);
  await request(orders.app.getHttpServer()).post('/orders').expect(201);
  await request(orders.app.getHttpServer()).get('/missing').set('X-Correlation-Id', 'lost').expect(404);
  await orders.publish('orders.placed', 1, { headers: { 'X-Correlation-Id': 'foreign' } });

  const idsOf = (text: string) => records.filter(({ msg }) => msg.includes(text)).map((each) => each.correlationId);
  const ids = idsOf('placing');
  expect(ids).toEqual(['given', expect.stringMatching(/^[\da-f-]{36}$/)]);
  expect([idsOf('charging'), idsOf('declined'), idsOf('request completed')]).toEqual([
    [...ids, 'foreign'],
    [...ids, 'foreign'],
    [...ids, 'lost'],
  ]);
});
