import { once } from 'node:events';
import { compare, forkContender, runContender } from '../support/compare.mjs';
import { order } from '../support/streams.mjs';

export async function requests({ url, rounds, scale }) {
  for (const [inFlight, total] of [
    [1, 20_000],
    [100, 100_000],
  ]) {
    const count = Math.ceil(total * scale);
    const run = (transport) => () =>
      withServer({ url, transport }, () =>
        runContender('request-client', { url, transport, count, inFlight, body: order(0) }),
      );
    await compare(`${count} requests of 250 bytes, echoed, ${inFlight} at a time`, 'requests/s', rounds, {
      "Nest's NATS transport": run('nest'),
      'nest-jetstream, default options': run('ours'),
    });
  }
}

async function withServer(config, use) {
  const child = forkContender('request-server', config);
  const exit = once(child, 'exit');
  try {
    await Promise.race([once(child, 'message'), exit.then(() => Promise.reject(new Error('The server exited')))]);
    return await use();
  } finally {
    if (child.connected) child.send('stop');
    await exit;
  }
}
