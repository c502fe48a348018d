import { types } from 'node:util';
import * as check from '../util/check.js';
import type { LaunchOptions } from './launch.js';

const HYBRID_ONLY = ['inheritAppConfig', 'appOptions'] as const;

/** Returns a sentence for each mistake in the options of `JetStreamTestHarness.create`. */
export function optionProblems(
  options: LaunchOptions & { now?: unknown; shareBrokerWith?: unknown },
  isHarness: (value: unknown) => boolean,
): string[] {
  // Values that may be an application, or hold its TLS key, are not shown.
  const problems = check.object({
    configure: check.callable,
    now: check.is(
      "a Date, or a time such as '2030-01-01T00:00:00Z', after 1970",
      (value) => (typeof value === 'string' || types.isDate(value)) && new Date(value).getTime() > 0,
    ),
    stallTimeout: check.duration(1),
    maxDeliveries: check.wholeNumber(1),
    shareBrokerWith: check.isSecret('a harness. Await JetStreamTestHarness.create(), and pass its result', isHarness),
    http: check.isSecret(
      'true for Express, or an adapter such as new FastifyAdapter()',
      (value) => value === true || (check.isObject(value) && typeof value.initHttpServer === 'function'),
    ),
    inheritAppConfig: check.boolean,
    appOptions: check.isSecret('an object, such as { rawBody: true }', check.isObject),
  })(options, '');
  if (problems.length === 0 && !options.http) {
    const misplaced = HYBRID_ONLY.filter((name) => options[name] !== undefined);
    problems.push(
      ...misplaced.map((name) => `\`${name}\` is for a hybrid application. Set \`http\` too, or remove it.`),
    );
  }
  if (problems.length === 0 && options.now !== undefined && options.shareBrokerWith) {
    problems.push(
      '`now` cannot be combined with `shareBrokerWith`, which shares the clock. Set it on the first harness.',
    );
  }
  return problems.map((problem) => `JetStreamTestHarness: ${problem}`);
}
