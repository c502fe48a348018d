import type { ServiceStatus, ConsumerStatus } from '../admin/status.js';
import type { SourceStatus } from '../features/sourcing/status.js';
import { DAY, formatDuration } from '../util/duration.js';
import { breakerLines } from './breaker-view.js';
import { cronLines } from './cron-view.js';
import { shortened, table, timestamp } from './table.js';
import { timerLines } from './timer-view.js';

const KEYS_SHOWN = 10;

export function problemsOf({ consumers, sources, problems }: ServiceStatus): string[] {
  return [
    ...problems,
    ...consumers.flatMap(({ consumer, problems }) => problems.map((problem) => `${consumer}: ${problem}`)),
    ...sources.flatMap(({ stream, origin, problems }) => problems.map((each) => `${stream} from ${origin}: ${each}`)),
  ];
}

export function statusLines(status: ServiceStatus): string[] {
  const { consumers, sources, deadLetters } = status;
  const problems = problemsOf(status);
  const hasParkedKeys = consumers.some(({ ordered }) => ordered?.parkedKeys.length);
  const sections = [
    consumers.length > 0 ? consumerTable(consumers) : ['No consumers.'],
    oldestTable(consumers),
    ...consumers.flatMap(orderedSections),
    breakerLines(consumers),
    cronLines(consumers),
    timerLines(status),
    sources.length > 0 ? sourceTable(sources) : [],
    [`Dead letters: ${deadLetters}${hasParkedKeys ? ' (not counting those of parked keys)' : ''}`],
    problems.length > 0 ? ['Problems:', ...problems.map((problem) => `- ${problem}`)] : [],
  ];
  return sections.flatMap((lines) => (lines.length > 0 ? ['', ...lines] : [])).slice(1);
}

function consumerTable(consumers: readonly ConsumerStatus[]): string[] {
  return table(
    ['CONSUMER', 'STREAM', 'LAG', 'UNSETTLED', 'REDRIVING', 'STATE'],
    consumers.map((each) => [each.consumer, each.stream, each.lag, each.unsettled, each.redriving, stateOf(each)]),
  );
}

function oldestTable(consumers: readonly ConsumerStatus[]): string[] {
  const rows = consumers.flatMap(({ consumer, oldestAt: at }) => (at ? [[consumer, timestamp(at), ageOf(at)]] : []));
  return rows.length > 0 ? table(['CONSUMER', 'OLDEST WAITING MESSAGE', 'AGE'], rows) : [];
}

function ageOf(time: Date): string {
  const age = Date.now() - time.getTime();
  const unit = [DAY, 3_600_000, 60_000].find((size) => age >= 2 * size) ?? 1000;
  return age < unit ? '<1s' : formatDuration(age - (age % unit));
}

function sourceTable(sources: readonly SourceStatus[]): string[] {
  return table(
    ['STREAM', 'ORIGIN', 'DOMAIN', 'CONSUMER', 'LAG', 'STATE'],
    sources.map((each) => [
      each.stream,
      each.origin,
      each.domain ?? '-',
      each.consumer ?? '-',
      each.lag,
      stateOf(each),
    ]),
  );
}

function stateOf({ paused, problems, idle }: Pick<ConsumerStatus, 'paused' | 'problems'> & { idle?: boolean }): string {
  return (
    [paused && 'paused', idle && 'nobody pulls', problems.length > 0 && 'problem'].filter(Boolean).join(', ') || 'ok'
  );
}

function orderedSections({ consumer, ordered }: ConsumerStatus): string[][] {
  if (!ordered) return [];
  const { partitions, hotKeys, waitingKeys, parkedKeys } = ordered;
  const owners = [...new Set(partitions.map(({ owner }) => owner))].map((owner) => {
    const owned = partitions.filter((partition) => partition.owner === owner);
    const sum = (field: 'lag' | 'unsettled'): number => owned.reduce((total, each) => total + each[field], 0);
    return [owner ?? '(none)', owned.length, sum('lag'), sum('unsettled')];
  });
  const hot = hotKeys
    .slice(0, KEYS_SHOWN)
    .map(({ key, partition, rate, busy }) => [shortened(key), partition, rate, busy]);
  const parked = parkedKeys
    .slice(0, KEYS_SHOWN)
    .map(({ key, parkedAt, reason, error }) => [shortened(key), timestamp(parkedAt), reason, shortened(error)]);
  const more = parkedKeys.length > KEYS_SHOWN ? [`and ${parkedKeys.length - KEYS_SHOWN} more, which --json has`] : [];
  const indented = (lines: string[]): string[] => lines.map((line) => `  ${line}`);
  return [
    [
      `${consumer} is ordered. Keys waiting: ${waitingKeys}. Keys parked: ${parkedKeys.length}.`,
      ...indented(table(['OWNER', 'PARTITIONS', 'LAG', 'UNSETTLED'], owners)),
    ],
    indented(hot.length > 0 ? table(['BUSIEST KEY', 'PARTITION', 'RUNS/S', 'BUSY'], hot) : []),
    indented(parked.length > 0 ? [...table(['PARKED KEY', 'SINCE', 'REASON', 'ERROR'], parked), ...more] : []),
  ];
}
