import type { NewStream, StreamConfig } from '../broker/broker.js';
import type { JetStreamStreamOptions } from '../core/config/stream-options.js';
import { carrierFilter } from '../core/topology/names.js';
import * as check from '../util/check.js';
import { parseDuration, toMillis, toNanos } from '../util/duration.js';
import { filterProblem, widen } from '../util/subject.js';
import { show } from '../util/text.js';
import { checkSource, copyProblems } from '../features/sourcing/options.js';

const MINUTE_IN_NANOS = 60e9;

const nanos = check.is(
  "a duration such as '30s' or '7d', or a whole number of nanoseconds",
  (value) => parseDuration(value) !== undefined && (typeof value === 'string' || Number.isInteger(value)),
);

const maxAge: check.Check = (value, path) =>
  typeof value === 'number' && value > 0 && value < MINUTE_IN_NANOS
    ? [`\`${path}\` is ${value}, which as a number means nanoseconds. If you meant milliseconds, write '${value}ms'.`]
    : nanos(value, path);

const subject: check.Check = (value, path) => {
  const problem = filterProblem(value as string) ?? (/\{[^"]*\}/.test(value as string) && "write '*' for a parameter");
  return problem ? [`\`${path}\` is ${show(value)}, which is not a valid subject for a stream: ${problem}.`] : [];
};

const limit = check.wholeNumber(-1);
const nested = check.is('an object', check.isObject);

const fields: Record<keyof StreamConfig, check.Check> = {
  name: check.natsName,
  subjects: check.listOf(subject),
  description: check.is('a string', (value) => typeof value === 'string'),
  retention: check.oneOf('limits', 'interest', 'workqueue'),
  storage: check.oneOf('file', 'memory'),
  discard: check.oneOf('old', 'new'),
  compression: check.oneOf('none', 's2'),
  persist_mode: check.oneOf('default', 'async'),
  num_replicas: check.wholeNumber(1),
  first_seq: check.wholeNumber(0),
  max_age: maxAge,
  duplicate_window: nanos,
  subject_delete_marker_ttl: nanos,
  max_bytes: limit,
  max_consumers: limit,
  max_msgs: limit,
  max_msgs_per_subject: limit,
  max_msg_size: limit,
  consumer_limits: check.object({ inactive_threshold: nanos, max_ack_pending: limit }),
  metadata: nested,
  mirror: checkSource,
  placement: nested,
  republish: nested,
  subject_transform: nested,
  sources: check.listOf(checkSource),
  no_ack: check.is('false, as a publish waits for the ack', (value) => value === false),
  allow_atomic: check.boolean,
  allow_batched: check.boolean,
  allow_direct: check.boolean,
  allow_msg_counter: check.boolean,
  allow_msg_schedules: check.boolean,
  allow_msg_ttl: check.boolean,
  allow_rollup_hdrs: check.boolean,
  deny_delete: check.boolean,
  deny_purge: check.boolean,
  discard_new_per_subject: check.boolean,
  mirror_direct: check.boolean,
  sealed: check.boolean,
};

export const checkStreams: check.Check = (value, path) => {
  const problems = check.listOf(check.object(fields, ['name']))(value, path);
  if (problems.length > 0) return problems;
  const names = (value as NewStream[]).map(({ name }) => name);
  return names
    .filter((name, index) => names.indexOf(name) !== index)
    .map((name) => `\`${path}\` declares ${name} twice. Merge the two.`)
    .concat(copyProblems(value as JetStreamStreamOptions[], path));
};

/** Returns the declaration in the server's units. Its sources stay as declared, for `withServerSources`. */
export function toStreamConfig(options: JetStreamStreamOptions): NewStream {
  const inNanos = (value: number | string | undefined): number | undefined =>
    typeof value === 'string' ? toNanos(toMillis(value)) : value;
  const limits = options.consumer_limits;
  return check.withoutUndefined({
    ...options,
    subjects:
      options.subjects && options.allow_msg_schedules
        ? widen(options.subjects, [carrierFilter(options.name)])
        : options.subjects,
    max_age: inNanos(options.max_age),
    duplicate_window: inNanos(options.duplicate_window),
    subject_delete_marker_ttl: inNanos(options.subject_delete_marker_ttl),
    consumer_limits:
      limits && check.withoutUndefined({ ...limits, inactive_threshold: inNanos(limits.inactive_threshold) }),
  }) as NewStream;
}
