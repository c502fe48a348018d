import { compare, runContender } from '../support/compare.mjs';
import { freshLetters } from '../support/letters.mjs';

const sizes = ({ scale }) => [10_000, 100_000].map((count) => Math.ceil(count * scale));

/** Compares each of the admin's operations on a store of dead letters with a plain read of the same stream. */
function compareOperations(context, title, store) {
  let stream;
  const contender = (operation) => async () => {
    stream ??= await freshLetters(context, store);
    const result = await runContender('letter-operator', { url: context.url, stream, operation, ...store });
    if (operation === 'redrive' || operation === 'discard') stream = undefined;
    return result;
  };
  return compare(title, 'letters/s', context.rounds, {
    'nats.js consume()': contender('bare'),
    list: contender('list'),
    filter: contender('filter'),
    count: contender('count'),
    group: contender('group'),
    'group again': contender('regroup'),
    redrive: contender('redrive'),
    discard: contender('discard'),
  });
}

export async function letters(context) {
  for (const count of sizes(context)) await compareOperations(context, `${count} dead letters`, { count });
  const count = Math.ceil(500 * context.scale);
  await compareOperations(context, `${count} dead letters of 1 MB, 8 to a page`, { count, bytes: 1e6, limit: 8 });
}

export async function parked(context) {
  for (const count of sizes(context)) {
    await compareOperations(context, `One parked key with ${count} messages`, { count, keys: 1 });
    const keys = Math.ceil(count / 2);
    await compareOperations(context, `${keys} parked keys with two messages each`, { count, keys });
  }
}
