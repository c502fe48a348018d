import { Controller, UseGuards } from '@nestjs/common';
import { EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { JetStreamClientProxy, JetStreamServer } from 'nest-jetstream';
import { firstValueFrom, NEVER, Observable } from 'rxjs';
import { replier, replies } from '../nest/patterns-app';
import { gate } from '../support/wait';
import { startHarness } from './start';

const failureOf = (reply: Promise<unknown>) => reply.catch((error: { message: string }) => error.message);

describe('requests in the harness', () => {
  it('returns the reply once the events that it caused are handled', async () => {
    const shipped: unknown[] = [];
    @Controller()
    class Orders {
      constructor(private readonly client: JetStreamClientProxy) {}

      @MessagePattern({ cmd: 'place' })
      async place(@Payload() sku: string) {
        await firstValueFrom(this.client.emit('orders.placed', sku));
        return 'placed';
      }

      @EventPattern('orders.placed')
      async ship(@Payload() sku: string) {
        shipped.push(await firstValueFrom(this.client.send('stock.shelf', sku)));
      }
    }
    const stock = replier('stock.shelf', (sku: string) => `shelf of ${sku}`);
    const harness = await startHarness({ eventPatterns: true, controllers: [Orders, stock] });

    expect(await harness.request({ cmd: 'place' }, 'tea')).toBe('placed');
    expect(shipped).toEqual(['shelf of tea']);
    await expect(harness.request('nobody')).rejects.toMatchObject({ code: 'no-responders' });
  });

  it("runs guards and Nest's instrumentation hooks", async () => {
    const guarded = replier('secret', () => 1, {}, UseGuards({ canActivate: () => false }));
    const harness = await startHarness({ controllers: [guarded] });
    const hooks: string[] = [];
    harness.get(JetStreamServer).setOnProcessingStartHook((_, __, done) => (hooks.push('start'), done()));
    harness.get(JetStreamServer).setOnProcessingEndHook(() => hooks.push('end'));

    expect(await failureOf(harness.request('secret'))).toBe('Forbidden resource');
    expect(hooks).toEqual(['start', 'end']);
  });

  it('turns requests away past the bound, and never starts one that timed out waiting', async () => {
    const [started, finish, errors] = [[] as number[], gate(), [] as string[]];
    const slow = replier('slow', (n: number) => (started.push(n), finish.opened), { timeout: '1s' });
    const harness = await startHarness({
      controllers: [slow],
      requests: { concurrency: 1, maxWaiting: 1 },
      onError: ({ message }) => errors.push(message),
    });
    const accepted = [1, 2].map((n) => failureOf(harness.request('slow', n)));

    expect(await failureOf(harness.request('slow', 3))).toBe('The service is overloaded');
    await harness.advance('1s');
    expect(await Promise.all(accepted)).toEqual(Array(2).fill('The request was not answered within 1s'));
    const next = harness.request('slow', 4);
    await harness.settle();
    expect(started).toEqual([1]);
    finish.open();
    await next;

    expect(started).toEqual([1, 4]);
    expect(errors[0]).toContain('`requests.maxWaiting`');
  });

  it('ends an endless Observable at the timeout', async () => {
    let stopped = false;
    const endless = replier('endless', () => new Observable(() => () => (stopped = true)), { timeout: '1m' });
    const harness = await startHarness({ controllers: [endless] });
    const failure = failureOf(harness.request('endless'));

    await harness.advance('30s');
    expect([await failure, stopped]).toEqual([expect.stringContaining('no reply came within 30s'), false]);
    await harness.advance('30s');
    expect(stopped).toBe(true);
  });

  it('tells the caller of a reply that cannot be sent', async () => {
    const errors: string[] = [];
    const harness = await startHarness({
      controllers: [replier('bigint', () => 1n), replier('huge', () => 'x'.repeat(2 ** 20))],
      onError: ({ message }) => errors.push(message),
    });

    expect(await failureOf(harness.request('bigint'))).toBe('The reply could not be sent');
    expect(await failureOf(harness.request('huge'))).toBe('The reply could not be sent');
    expect(errors).toEqual([expect.stringContaining('BigInt'), expect.stringContaining('max_payload')]);
  });

  it('tells the caller when the shutdown timeout passes, and the test when a handler hangs', async () => {
    const harness = await startHarness({ controllers: [replier('never', () => NEVER)] }, { stallTimeout: '20ms' });
    const failure = failureOf(replies(harness.get(JetStreamClientProxy), 'never'));

    await expect(harness.request('never')).rejects.toThrow('call advance()');
    await harness.close();

    expect(await failure).toBe('The service shut down before it had answered');
  });

  it.each([{ requests: false as const }, { consume: false }])('serves none with %j', async (options) => {
    const harness = await startHarness({ controllers: [replier('a', () => 1)], ...options });

    await expect(harness.request('a')).rejects.toMatchObject({ code: 'no-responders' });
  });

  it.each([
    [{ controllers: [replier('a', () => 1), replier('a', () => 2)] }, 'has the pattern a too'],
    [{ controllers: [replier({ cmd: 'a b' }, () => 1)] }, /RpcController.reply: .*whitespace.*`requests: false`/],
    [{ controllers: [replier('a', () => 1, { timeout: 'soon' })] }, 'RpcController.reply: `timeout` must be'],
    [{ controllers: [replier('a', () => 1)], streams: [{ name: 'A', subjects: ['a'] }] }, 'the stream A'],
    [{ requests: { concurrency: 0 } }, '`requests.concurrency` must be'],
  ])('refuses a mistake at start (%#)', async (options, message) => {
    await expect(startHarness(options)).rejects.toThrow(message);
  });
});
