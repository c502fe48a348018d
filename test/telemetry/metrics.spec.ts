import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { JetStreamPublisher, NonRetryableError } from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { freePort, startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { gate, range, until } from '../support/wait';
import { CONSUMER, startMetrics } from './support';

const streams = [{ name: 'JOBS', subjects: ['jobs.>'] }];
const REASON = 'nest_jetstream.dead_letter.reason';
const LAG = 'nest_jetstream.consumer.lag';
const UNSETTLED = 'nest_jetstream.consumer.unsettled';
const AGE = 'nest_jetstream.consumer.oldest_age';
const IN_FLIGHT = 'nest_jetstream.in_flight';
const RUN = { [CONSUMER]: 'run' };
const KINDS = [
  ['shared', {}],
  ['ordered', { ordered: { key: 'id', partitions: 2 } }],
] as const;

describe('counters and histograms', () => {
  it.each(KINDS)('count the attempts, retries, dead letters and duplicates: %s', async (_, options) => {
    const meter = startMetrics();
    const retry = { attempts: 3, backoff: ['1s'] };
    const idempotency = { key: (payload: any) => payload };
    const jobs = handler('jobs.{id}', { durable: 'run', retry, idempotency, ...options }, (payload) => {
      if (payload === 'failing') throw new RangeError('no');
      if (payload === 'bad') throw new NonRetryableError('no');
    });
    const harness = await startHarness({ streams, controllers: [jobs] });

    for (const [id, payload] of ['good', 'good', 'bad', 'failing'].entries())
      await harness.publish(`jobs.${id}`, payload);
    await harness.advance('1m');

    const { value } = await meter.collect();
    expect(value('messaging.client.consumed.messages', RUN)).toBe(6);
    expect([value('nest_jetstream.retries', RUN), value('nest_jetstream.duplicates', RUN)]).toEqual([2, 1]);
    const letters = (reason: string) => value('nest_jetstream.dead_letters', { ...RUN, [REASON]: reason });
    expect(['exhausted', 'non-retryable', 'crashed'].map(letters)).toEqual([1, 1, 0]);
    const retried = { 'error.type': 'RangeError', 'nest_jetstream.outcome': 'retry' };
    expect(value('messaging.process.duration', retried).count).toBe(2);
  });

  it('count publishes, and failed ones by their code', async () => {
    const meter = startMetrics();
    const harness = await startHarness({ streams });
    const publisher = harness.get(JetStreamPublisher);

    await publisher.publishMany(range(3).map((id) => ({ subject: `jobs.${id}` })));
    harness.failNextPublish();
    await expect(publisher.publish('jobs.4')).rejects.toThrow();

    const { points } = await meter.collect();
    const attributes = {
      'messaging.system': 'nats',
      'messaging.operation.name': 'publish',
      'messaging.operation.type': 'send',
      'messaging.destination.template': 'jobs.>',
    };
    expect(points('messaging.client.sent.messages').map((point) => [point.attributes, point.value])).toEqual([
      [attributes, 3],
      [{ ...attributes, 'error.type': 'refused' }, 1],
    ]);
    expect(points('messaging.client.operation.duration').map(({ value }) => value.count)).toEqual([3, 1]);
  });

  it('have only so many series, whatever the subjects and the names of errors', async () => {
    const meter = startMetrics();
    const jobs = handler('jobs.{id}', {}, (_, { subject }) => {
      throw Object.assign(new Error('no'), { name: subject });
    });
    const harness = await startHarness({ streams, controllers: [jobs] });

    await harness.get(JetStreamPublisher).publishMany(range(100).map((id) => ({ subject: `jobs.${id}` })));
    await harness.settle();

    const { points, value } = await meter.collect();
    expect(points('messaging.client.consumed.messages')).toHaveLength(1);
    expect(points('messaging.process.duration')).toHaveLength(65);
    expect(value('messaging.process.duration', { 'error.type': '_OTHER' }).count).toBe(36);
  });
});

describe('gauges', () => {
  const idle = () => [handler('jobs.run', { durable: 'run' }, () => {})];

  it.each(KINDS)("show what this process's handlers run and have waiting: %s", async (kind, options) => {
    const nats = await startNats();
    await startApp(nats, { controllers: [handler('jobs.other.run', { durable: 'other' }, () => {})] });
    const meter = startMetrics();
    const { open, opened } = gate();
    const jobs = handler('jobs.{id}', { durable: 'run', concurrency: 2, ...options }, () => opened);
    await startApp(nats, { controllers: [jobs] });
    onCleanup(open);
    await Promise.all(range(4).map((id) => nats.js.publish(`jobs.${id}`)));
    await meter.reaches(IN_FLIGHT, RUN, 2);
    const stream = kind === 'shared' ? 'JOBS' : (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!;
    // With one unsettled message allowed, the server keeps the rest back.
    for await (const { name } of nats.jsm.consumers.list(stream)) {
      await nats.jsm.consumers.update(stream, name, { max_ack_pending: 1 });
    }

    await Promise.all(range(20).map((id) => nats.js.publish(`jobs.${id}`)));

    const { value, points } = await until(async () => {
      const read = await meter.collect();
      return read.value(LAG) >= 20 && read.value(LAG) + read.value(UNSETTLED) === 24 ? read : undefined;
    }, 5000);
    expect(value(UNSETTLED)).toBeGreaterThanOrEqual(2);
    expect(points(LAG).map(({ attributes }) => attributes[CONSUMER])).toEqual(['run']);
    await until(async () => (await meter.collect()).value(AGE, RUN) > 0.5);
    open();
    for (const name of [LAG, UNSETTLED, AGE, IN_FLIGHT]) await meter.reaches(name, RUN, 0);
  });

  it('ask the server only when collected, and are gone after shutdown', async () => {
    const meter = startMetrics();
    const proxy = await startProxy((await startNats()).server);
    const { app, publisher, errors } = await startApp(proxy, { controllers: idle() });
    const reads = () => proxy.sent.filter(({ subject }) => subject.startsWith('$JS.API.CONSUMER.INFO')).length;
    const before = reads();

    await publisher.publish('jobs.other');
    await Promise.all([meter.collect(), meter.collect()]);
    expect(reads()).toBe(before + 1);

    await app.close();
    const { points } = await meter.collect();
    expect([points(LAG), points(IN_FLIGHT), errors]).toEqual([[], [], []]);
  });

  it('leave the lag out while NATS is down, without trying', async () => {
    const meter = startMetrics();
    const nats = await startNats();
    const { errors } = await startApp(nats, { controllers: idle(), shutdownTimeout: 100 });
    await nats.server.stop('SIGKILL');
    await until(() => errors.some(({ source }) => source === 'connection'));

    const { value } = await meter.collect();

    expect([value(LAG), value(IN_FLIGHT)]).toEqual([undefined, 0]);
    expect(errors.filter(({ message }) => message.includes('for metrics'))).toEqual([]);
  });

  it('give up on a silent server, and share the read that is still out', async () => {
    const meter = startMetrics();
    const proxy = await startProxy((await startNats()).server);
    const { errors } = await startApp(proxy, { controllers: idle() });
    let dropped = 0;
    proxy.drops = ({ subject }) => subject.startsWith('$JS.API.CONSUMER.INFO') && ++dropped > 0;

    for (const { value } of [await meter.collect(), await meter.collect()]) {
      expect([value(LAG), value(IN_FLIGHT)]).toEqual([undefined, 0]);
    }

    // One read sends its request up to three times. Two reads would have sent at least four by now.
    expect(dropped).toBeLessThanOrEqual(3);
    expect(errors).toMatchObject([
      { source: 'consumer', consumer: 'run', message: 'The lag could not be read for metrics: no answer within 2s.' },
    ]);
  });
});

it('serves a Prometheus scrape under the documented names', async () => {
  const port = await freePort();
  const exporter = new PrometheusExporter({ host: '127.0.0.1', port, preventServerStart: true });
  startMetrics(exporter);
  await exporter.startServer();
  const nats = await startNats();
  const { publisher } = await startApp(nats, { controllers: [handler('jobs.{id}', { durable: 'run' }, () => {})] });
  await publisher.publish('jobs.1');
  await publishAll(nats, 'jobs.2', [2]);
  // A scrape has no age if the last ack arrives between its reads of the lag and of the oldest message.
  await allSettled(nats);

  const text = await until(async () => {
    const response = await fetch(`http://127.0.0.1:${port}/metrics`, { headers: { connection: 'close' } });
    const body = await response.text();
    return /^messaging_process_duration_count.* 2$/m.test(body) ? body : undefined;
  });

  expect(text.match(/(?<=^# TYPE )(messaging|nest).*/gm)!.sort()).toEqual([
    'messaging_client_consumed_messages_total counter',
    'messaging_client_operation_duration histogram',
    'messaging_client_sent_messages_total counter',
    'messaging_process_duration histogram',
    'nest_jetstream_consumer_lag gauge',
    'nest_jetstream_consumer_oldest_age gauge',
    'nest_jetstream_consumer_unsettled gauge',
    'nest_jetstream_dead_letters_total counter',
    'nest_jetstream_duplicates_total counter',
    'nest_jetstream_in_flight gauge',
    'nest_jetstream_retries_total counter',
  ]);
  expect(text).toMatch(/^nest_jetstream_consumer_lag\{.*messaging_consumer_group_name="run".*\} 0$/m);
  expect(text).toMatch(/^messaging_process_duration_bucket\{.*template="jobs\.\{id\}".*le="7\.5"\} 2$/m);
});
