import type {
  JetStreamSourceOptions,
  JetStreamStreamOptions,
  SourceConsumerOptions,
} from '../../core/config/stream-options.js';
import { apiOf, sourceFilters, sourcesOf } from '../../core/topology/sources.js';
import * as check from '../../util/check.js';
import { filterProblem, overlaps } from '../../util/subject.js';

const isFilter = (value: unknown): boolean => typeof value === 'string' && !filterProblem(value) && !/[{}]/.test(value);
const filter = check.is("a subject, with '*' or '>' for wildcards", (value) => value === '' || isFilter(value));
const literal = check.is('a subject without wildcards', (value) => isFilter(value) && !/[*>]/.test(value as string));
const text = check.is('a string', (value) => typeof value === 'string');
const time = check.is(
  "a time such as '2030-01-31T12:00:00Z', as toISOString() returns",
  (value) =>
    typeof value === 'string' && /^[\d-]{10}T[\d:.]{8,}(Z|[+-]\d\d:\d\d)$/.test(value) && !isNaN(Date.parse(value)),
);

const consumerFields: Record<keyof SourceConsumerOptions, check.Check> = {
  name: check.natsName,
  deliver_subject: literal,
  max_ack_pending: check.wholeNumber(1),
  deliver_policy: check.oneOf('all', 'new', 'last', 'last_per_subject'),
  replay_policy: check.oneOf('instant', 'original'),
};

const NO_TIMERS = 'a sourcing consumer is acknowledged by flow control, and never times out. Remove it';
const FIXED = "the module sets the ack policy 'flow_control', flow control and a heartbeat of one second. Remove it";
const ON_SOURCE = 'it is declared on the source, beside `name`, and the module puts it on the consumer. Move it there';

/** The consumer settings that a sourcing consumer cannot have, each with the reason. */
const FORBIDDEN = new Map([
  ['ack_wait', NO_TIMERS],
  ['backoff', NO_TIMERS],
  ['max_deliver', 'a limit would lose messages that a broken link dropped. Remove it'],
  ['inactive_threshold', 'the consumer would be deleted during an outage. Remove it'],
  ['ack_policy', FIXED],
  ['flow_control', FIXED],
  ['idle_heartbeat', FIXED],
  ['filter_subject', ON_SOURCE],
  ['filter_subjects', 'give the source `subject_transforms`, one `{ src }` for each filter'],
  ['opt_start_seq', ON_SOURCE],
  ['opt_start_time', ON_SOURCE],
]);

const consumer: check.Check = (value, path) => {
  const allowed = check.object(consumerFields, ['name']);
  if (!check.isObject(value)) return allowed(value, path);
  const given = Object.entries(check.withoutUndefined(value));
  return [
    ...given.flatMap(([key]) => (FORBIDDEN.has(key) ? `\`${path}.${key}\` cannot be set: ${FORBIDDEN.get(key)}.` : [])),
    ...allowed(Object.fromEntries(given.filter(([key]) => !FORBIDDEN.has(key))), path),
  ];
};

const sourceFields: Record<keyof JetStreamSourceOptions, check.Check> = {
  name: check.natsName,
  domain: (value, path) => (value === '' ? [] : check.natsName(value, path)),
  consumer,
  external: check.object({ api: literal, deliver: (value, path) => (value === '' ? [] : literal(value, path)) }, [
    'api',
  ]),
  filter_subject: filter,
  subject_transforms: check.listOf(check.object({ src: filter, dest: text })),
  opt_start_seq: check.wholeNumber(0),
  opt_start_time: time,
};

/** Checks one source or mirror. */
export const checkSource: check.Check = (value, path) => {
  const problems = check.object(sourceFields, ['name'])(value, path);
  if (problems.length > 0) return problems;
  const source = value as JetStreamSourceOptions;
  const starts = [source.opt_start_seq, source.opt_start_time, source.consumer?.deliver_policy].filter(Boolean);
  const filters = sourceFilters(source);
  const mistakes = [
    source.domain &&
      source.external &&
      'has both `domain` and `external`. Keep `domain`, unless it is in another account',
    source.filter_subject &&
      source.subject_transforms?.length &&
      'has both `filter_subject` and `subject_transforms`. Remove the filter: each `src` is one',
    starts.length > 1 &&
      'has more than one start. Keep one of `opt_start_seq`, `opt_start_time` and `consumer.deliver_policy`',
    filters.some((one, index) => filters.slice(0, index).some((other) => overlaps(one, other))) &&
      'has `subject_transforms` whose `src` overlap. Let each subject match only one',
  ];
  return mistakes.flatMap((mistake) => (mistake ? `\`${path}\` ${mistake}.` : []));
};

/** Returns the mistakes that involve several fields or streams. Each stream must already be well-formed. */
export function copyProblems(streams: readonly JetStreamStreamOptions[], path: string): string[] {
  const consumers = new Set<string>();
  const subjects = new Set<string>();
  const isTaken = (taken: Set<string>, key: string): boolean => taken.has(key) || !taken.add(key);
  return streams.flatMap((stream, index) => {
    const mistakes = [
      stream.mirror && stream.sources?.length && 'has both `mirror` and `sources`. Make the mirror one more source',
      stream.mirror &&
        stream.subjects?.length &&
        'has both `mirror` and `subjects`. Use `sources`, or drop the subjects',
      ...sourcesOf(stream).flatMap((source) => {
        const { name, deliver_subject: subject } = source.consumer ?? {};
        return [
          source.name === stream.name && !apiOf(source) && "copies itself. Give the origin's `name`, or its `domain`",
          name &&
            isTaken(consumers, JSON.stringify([apiOf(source), source.name, name])) &&
            `uses the consumer ${name} of ${source.name}, as another source does. Give each a \`consumer.name\` of its own`,
          subject &&
            isTaken(subjects, subject) &&
            `uses the deliver subject ${subject}, as another source does. Leave \`deliver_subject\` out`,
        ];
      }),
    ];
    return mistakes.flatMap((mistake) => (mistake ? `\`${path}[${index}]\` ${mistake}.` : []));
  });
}
