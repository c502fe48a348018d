import type { ServiceStatus, ConsumerStatus } from '../admin/status.js';
import type { SourceStatus } from '../features/sourcing/status.js';
import { ageOf } from './age.js';
import { breakerLines } from './breaker-view.js';
import { cronLines } from './cron-view.js';
import { groupSections, orderedSections } from './key-view.js';
import { sqlSections, stagedOf } from './sql-view.js';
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
  const { consumers, sources } = status;
  const problems = problemsOf(status);
  const sections = [
    consumers.length > 0 ? consumerTable(consumers) : ['No consumers.'],
    consumers.length > 0 ? handlerTable(status) : [],
    oldestTable(status),
    ...consumers.flatMap(orderedSections),
    ...consumers.flatMap(groupSections),
    breakerLines(consumers),
    cronLines(consumers),
    timerLines(status),
    sources.length > 0 ? sourceTable(sources) : [],
    ...sqlSections(status),
    [deadLetterLine(status)],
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

/** These columns have a table of their own, because scripts read the first table by position. */
function handlerTable(status: ServiceStatus): string[] {
  const { consumers, inbox, sqlIsStale } = status;
  const hasStaged = consumers.some((each) => stagedOf(each, status));
  const isKnown = inbox !== undefined && !sqlIsStale;
  const staged = (each: ConsumerStatus): number | string => {
    const rows = stagedOf(each, status);
    return rows && !isKnown ? '?' : (rows?.backlog ?? 0);
  };
  return table(
    ['HANDLER', 'CONSUMER', 'DEAD LETTERS', ...(hasStaged ? ['STAGED'] : [])],
    consumers.map((each) => [
      each.handler?.name ?? '-',
      each.consumer,
      each.deadLetters,
      ...(hasStaged ? [staged(each)] : []),
    ]),
  );
}

/** A staged message has left NATS, but it still waits for its handler. */
function oldestTable(status: ServiceStatus): string[] {
  const rows = status.consumers.flatMap((each) => {
    const staged = status.sqlIsStale ? undefined : stagedOf(each, status)?.oldestAt;
    const at = staged && (!each.oldestAt || staged < each.oldestAt) ? staged : each.oldestAt;
    return at ? [[each.consumer, timestamp(at), ageOf(at)]] : [];
  });
  return rows.length > 0 ? table(['CONSUMER', 'OLDEST WAITING MESSAGE', 'AGE'], rows) : [];
}

function deadLetterLine({ consumers, deadLetters, deadLettersAreEstimated }: ServiceStatus): string {
  const others = consumers.reduce((rest, each) => rest - each.deadLetters, deadLetters);
  const count = deadLettersAreEstimated ? `${deadLetters}, estimated; \`dlq groups\` counts them` : deadLetters;
  return `Dead letters: ${count}${others > 0 ? ` (${others} of consumers that are not listed above)` : ''}`;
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
