import { RpcException } from '@nestjs/microservices';
import { SpanKind, SpanStatusCode } from '@opentelemetry/api';
import { defineMessage, typeOnly } from 'nest-jetstream/contracts';
import { replier, replies, startWithClient } from '../nest/patterns-app';
import { startNats } from '../support/nats-server';
import { activeId, idOf, parentOf, startTracing } from './support';

it("carries the trace through a request, and names its spans for the contract's subject", async () => {
  const spans = startTracing();
  const Level = defineMessage('stock.{sku}.level', { schema: typeOnly<null>() });
  const { client } = await startWithClient(await startNats(), { controllers: [replier(Level, activeId)] });

  const [active] = await spans.inSpan('checkout', () => replies(client, Level.subject({ sku: 'mug' }), null));

  const [[sent], [served]] = [
    await spans.ended('request stock.{sku}.level'),
    await spans.ended('process stock.{sku}.level'),
  ];
  expect([sent, served].map(parentOf)).toEqual([spans.named('checkout')[0], sent].map(idOf));
  expect(active).toBe(idOf(served));
  expect([sent!.kind, served!.kind]).toEqual([SpanKind.CLIENT, SpanKind.SERVER]);
  for (const { attributes, status } of [sent!, served!]) {
    expect(attributes['messaging.destination.name']).toBe('stock.mug.level');
    expect(status.code).toBe(SpanStatusCode.UNSET);
  }
});

it('marks the spans of a request that failed', async () => {
  const spans = startTracing();
  const refuse = replier('rpc.refuse', () => Promise.reject(new RpcException('No such sku')));
  const { client } = await startWithClient(await startNats(), { controllers: [refuse] });

  await expect(replies(client, 'rpc.refuse')).rejects.toEqual({ status: 'error', message: 'No such sku' });
  await expect(replies(client, 'rpc.nobody')).rejects.toMatchObject({ code: 'no-responders' });

  const failed = [...(await spans.ended('request', 2)), ...(await spans.ended('process rpc.refuse'))];
  expect(failed.map(({ attributes }) => attributes['error.type'])).toEqual(['Error', 'no-responders', '500']);
  expect(failed.map(({ status }) => status.code)).toEqual(Array(3).fill(SpanStatusCode.ERROR));
});
