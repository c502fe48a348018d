import { jest } from '@jest/globals';
import {
  Body,
  Controller,
  type INestApplication,
  type INestMicroservice,
  Post,
  type RawBodyRequest,
  Req,
  ValidationPipe,
} from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { IsInt } from 'class-validator';
import { JetStreamHandler, JetStreamPublisher, JetStreamServer } from 'nest-jetstream';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import request from 'supertest';
import { handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { gate } from '../support/wait';
import { builderWith, startHarness, startHybrid } from './start';

class Order {
  @IsInt() cents!: number;
}

@Controller('orders')
class Orders {
  constructor(private readonly publisher: JetStreamPublisher) {}

  @Post()
  async place(@Body() order: Order) {
    await this.publisher.publish('orders.placed', order);
  }

  @Post('raw')
  echo(@Req() { rawBody }: RawBodyRequest<object>) {
    return { raw: rawBody?.toString() };
  }

  @JetStreamHandler('orders.placed')
  charge(@Payload() _order: Order) {}
}

const controllers = [Orders];
const validate = (app: INestApplication) => app.useGlobalPipes(new ValidationPipe());
const post = ({ app }: JetStreamTestHarness<INestApplication>, path: string, body: object) =>
  request(app.getHttpServer()).post(path).send(body);

afterEach(() => void jest.useRealTimers());

describe.each([
  ['express', () => true as const],
  ['fastify', () => new FastifyAdapter()],
])('a hybrid application on %s', (type, http) => {
  it.each(['real', 'fake'])('runs the handler of what a route published, with %s timers', async (timers) => {
    if (timers === 'fake') jest.useFakeTimers({ doNotFake: type === 'fastify' ? ['nextTick', 'queueMicrotask'] : [] });
    const harness = await startHybrid({ controllers }, { http: http() });

    await post(harness, '/orders', { cents: 5 }).expect(201);

    expect(await harness.settle()).toMatchObject([{ handler: 'Orders.charge', status: 'acked' }]);
    expect(harness.app.getHttpAdapter().getType()).toBe(type);
    expect(harness.app.getHttpServer().listening).toBe(false);
    await harness.close();
  });

  it('takes the prefix, the pipes and the application options of main.ts', async () => {
    const harness = await startHybrid(
      { controllers },
      { http: http(), appOptions: { rawBody: true }, configure: (app) => validate(app.setGlobalPrefix('api')) },
    );

    await post(harness, '/orders', { cents: 5 }).expect(404);
    await post(harness, '/api/orders', { cents: 'five' }).expect(400);
    await post(harness, '/api/orders/raw', { cents: 5 }).expect(201, { raw: '{"cents":5}' });
    expect(harness.published()).toEqual([]);
  });
});

it('gives configure and `app` the microservice, without `http`', async () => {
  let configured: INestMicroservice | undefined;
  const harness = await JetStreamTestHarness.create(builderWith({}), { configure: (app) => (configured = app) });
  onCleanup(() => harness.close());

  expect(harness.app satisfies INestMicroservice).toBe(configured);
});

describe('a hybrid application', () => {
  it.each([
    [true, 'dead-lettered'],
    [false, 'acked'],
    [undefined, 'acked'],
  ])('with inheritAppConfig %s, has an invalid message %s', async (inheritAppConfig, status) => {
    const harness = await startHybrid({ controllers }, { http: true, inheritAppConfig, configure: validate });

    expect(await harness.publish('orders.placed', { cents: 'five' })).toMatchObject([{ status }]);
  });

  it('lets a set-up that is shared with main.ts connect the transport', async () => {
    const configure = (app: INestApplication) =>
      validate(app).connectMicroservice({ strategy: app.get(JetStreamServer) }, { inheritAppConfig: true });
    const harness = await startHybrid({ controllers }, { http: true, configure });

    expect(await harness.publish('orders.placed', { cents: 'five' })).toMatchObject([{ reason: 'invalid' }]);
    expect(harness.app.getMicroservices()).toHaveLength(1);
    await expect(startHybrid({ controllers }, { http: true, configure, inheritAppConfig: false })).rejects.toThrow(
      '`inheritAppConfig` has no effect',
    );
  });

  it('has the type that configure asks for', async () => {
    const harness = await JetStreamTestHarness.create(builderWith({ controllers }), {
      http: new FastifyAdapter(),
      configure: (app: NestFastifyApplication) => app.setGlobalPrefix('api'),
    });
    onCleanup(() => harness.close());

    const { statusCode } = await harness.app.inject({ method: 'POST', url: '/api/orders', body: { cents: 5 } });

    expect(statusCode).toBe(201);
  });

  it('names the fake timers that would keep Fastify from starting or closing', async () => {
    const harness = await startHybrid({}, { http: new FastifyAdapter() });
    jest.useFakeTimers();

    await expect(startHybrid({}, { http: new FastifyAdapter() })).rejects.toThrow(
      "doNotFake: ['nextTick', 'queueMicrotask']",
    );
    await expect(harness.close()).rejects.toThrow('Fastify cannot start or close');
    jest.useRealTimers();
  });

  it('reports an outcome once, even if it came before settle() was called', async () => {
    const ran = gate();
    const harness = await startHybrid({ controllers: [Orders, handler('orders.*', {}, ran.open)] }, { http: true });
    await post(harness, '/orders', { cents: 5 });
    await ran.opened;

    expect(await harness.settle()).toMatchObject([{ status: 'acked' }, { status: 'acked' }]);
    expect(await harness.settle()).toEqual([]);
  });

  it.each([
    [{ http: FastifyAdapter }, '`http` must be true for Express, or an adapter such as new FastifyAdapter().'],
    [{ inheritAppConfig: true }, '`inheritAppConfig` is for a hybrid application. Set `http` too'],
    [{ appOptions: {} }, '`appOptions` is for a hybrid application'],
  ])('names a mistake in its options (%#)', async (options, message) => {
    await expect(startHarness({}, options as never)).rejects.toThrow(message);
  });
});
