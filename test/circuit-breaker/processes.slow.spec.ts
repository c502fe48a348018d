import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { publishAll } from '../support/app';
import { cliFor } from '../support/cli';
import { type Nats, startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { spawnScript } from '../support/worker';
import type { BreakerConfig } from '../workers/breaker-worker';
import { ORDERED } from './support';

async function withJobs(count: number) {
  const nats = await startNats();
  await publishAll(nats, 'jobs.0', []);
  await Promise.all(range(count).map((n) => nats.js.publish(`jobs.${n}`, String(n))));
  return nats;
}

function spawn({ url }: Nats, isDown: boolean, options: JetStreamHandlerOptions) {
  const handler = { durable: 'run', ackWait: '1s', retry: { attempts: 1 }, ...options };
  return spawnScript('breaker-worker', { url, isDown, handler } satisfies BreakerConfig);
}

describe.each([{}, ORDERED])('a process with an open circuit breaker: %j', (mode) => {
  it('loses nothing when it is killed twice, and no message is blamed for that', async () => {
    const nats = await withJobs(60);
    const options = {
      ...mode,
      concurrency: 4,
      retry: { attempts: 1, maxCrashes: 2 },
      circuitBreaker: { failures: 2, probeAfter: '1h' },
    };

    for (let kills = 0; kills < 2; kills++) {
      const worker = spawn(nats, true, options);
      await worker.until('opened');
      // A kill during an attempt would rightly count against its message.
      await until(() => worker.seen('retried').length === worker.seen('failed').length);
      worker.signal('SIGKILL');
      await worker.exited;
    }
    const worker = spawn(nats, false, options);

    await until(() => new Set(worker.seen('done').map(({ n }) => n)).size === 60);
    expect(await cliFor(nats).json('status')).toMatchObject({ deadLetters: 0 });
  });

  it('keeps its messages through an outage that is longer than ackWait', async () => {
    const nats = await withJobs(60);
    const worker = spawn(nats, true, { ...mode, circuitBreaker: { probeAfter: '500ms' } });
    await worker.until('opened');
    await worker.until('failed', worker.seen('failed').length + 6);

    worker.signal('SIGUSR2');

    await until(() => new Set(worker.seen('done').map(({ n }) => n)).size === 60);
    expect(await cliFor(nats).json('status')).toMatchObject({ deadLetters: 0 });
  });

  it('shows in the CLI without a problem, and exits by itself at shutdown', async () => {
    const nats = await withJobs(60);
    const cli = cliFor(nats);
    const worker = spawn(nats, true, { ...mode, ackWait: '30s', circuitBreaker: { probeAfter: '1h' } });
    await worker.until('opened');

    await until(async () => (await cli.run('status')).stdout.match(/^run +open +1 +\S+ +the provider /m));
    const { code, stdout } = await cli.run('status');
    expect([code, stdout.includes('\u001b')]).toEqual([0, false]);
    expect(stdout).toMatch(/^run .* circuit open$/m);
    worker.signal('SIGTERM');

    expect(await worker.exited).toEqual({ code: 0, signal: null });
  });
});
