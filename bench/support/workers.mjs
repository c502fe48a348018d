import { once } from 'node:events';
import { forkContender } from './compare.mjs';
import { until } from './wait.cjs';

/** Starts `size` workers, and calls `use` with a function that asks each of them for its figures. */
export async function withWorkers(size, config, use) {
  const options = { execArgv: ['--expose-gc'], serialization: 'advanced' };
  const children = Array.from({ length: size }, () => forkContender('keyed-worker', config, options));
  const exits = children.map((child) => once(child, 'exit'));
  const died = Promise.race(exits).then(() => Promise.reject(new Error('A worker exited')));
  const answers = () =>
    Promise.race([died, Promise.all(children.map(async (child) => (await once(child, 'message'))[0]))]);
  try {
    await answers();
    return await use((request = 'figures') => {
      for (const child of children) child.send(request);
      return answers();
    });
  } finally {
    for (const child of children) if (child.connected) child.send('stop');
    await Promise.all(exits);
  }
}

/** Waits until the workers have handled `count` messages, and returns their rate from the first message to the last. */
export async function rateOf(ask, count) {
  let figures;
  await until(async () => (figures = await ask()).reduce((sum, each) => sum + each.count, 0) >= count);
  const millis = Math.max(...figures.map(({ lastAt }) => lastAt)) - Math.min(...figures.map(({ firstAt }) => firstAt));
  return { value: (count * 1000) / millis };
}
