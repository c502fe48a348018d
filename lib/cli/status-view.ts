import type { ServiceStatus, ConsumerStatus } from '../admin/status.js';
import type { SourceStatus } from '../features/sourcing/status.js';
import { DAY, formatDuration } from '../util/duration.js';
import { breakerLines } from './breaker-view.js';
import { cronLines } from './cron-view.js';
import { groupSections, orderedSections } from './key-view.js';
import { table, timestamp } from './table.js';
import { timerLines } from './timer-view.js';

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
    ...consumers.flatMap(groupSections),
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

function stateOf({
  paused,
  problems,
  idle,
  circuitBreaker,
}: Pick<ConsumerStatus, 'paused' | 'problems'> & Partial<Pick<ConsumerStatus, 'idle' | 'circuitBreaker'>>): string {
  const pulls = circuitBreaker?.state === 'open' ? 'circuit open' : idle && 'nobody pulls';
  return [paused && 'paused', pulls, problems.length > 0 && 'problem'].filter(Boolean).join(', ') || 'ok';
}
