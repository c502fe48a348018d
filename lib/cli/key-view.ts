import type { ConsumerStatus } from '../admin/status.js';
import type { OrderedStatus } from '../features/ordering/status.js';
import { shortened, table, timestamp } from './table.js';

const KEYS_SHOWN = 10;

export function orderedSections({ consumer, ordered }: ConsumerStatus): string[][] {
  if (!ordered) return [];
  const { waitingKeys, parkedKeys } = ordered;
  const parked = parkedKeys
    .slice(0, KEYS_SHOWN)
    .map(({ key, parkedAt, reason, error }) => [shortened(key), timestamp(parkedAt), reason, shortened(error)]);
  const more = parkedKeys.length > KEYS_SHOWN ? [`and ${parkedKeys.length - KEYS_SHOWN} more, which --json has`] : [];
  return [
    ...loadSections(
      `${consumer} is ordered. Keys waiting: ${waitingKeys}. Keys parked: ${parkedKeys.length}.`,
      ordered,
    ),
    indented(parked.length > 0 ? [...table(['PARKED KEY', 'SINCE', 'REASON', 'ERROR'], parked), ...more] : []),
  ];
}

export function groupSections({ consumer, groups }: ConsumerStatus): string[][] {
  if (!groups) return [];
  const { waitingGroups, backlog, backlogs } = groups;
  const rows = backlogs.slice(0, KEYS_SHOWN).map(({ key, messages }) => [shortened(key), messages]);
  return [
    ...loadSections(
      `${consumer} has groups. Groups waiting: ${waitingGroups}. Messages in backlogs: ${backlog}.`,
      groups,
    ),
    indented(rows.length > 0 ? table(['WAITING GROUP', 'MESSAGES'], rows) : []),
  ];
}

function loadSections(
  heading: string,
  { partitions, hotKeys }: Pick<OrderedStatus, 'partitions' | 'hotKeys'>,
): string[][] {
  const owners = [...new Set(partitions.map(({ owner }) => owner))].map((owner) => {
    const owned = partitions.filter((partition) => partition.owner === owner);
    const sum = (field: 'lag' | 'unsettled'): number => owned.reduce((total, each) => total + each[field], 0);
    return [owner ?? '(none)', owned.length, sum('lag'), sum('unsettled')];
  });
  const hot = hotKeys
    .slice(0, KEYS_SHOWN)
    .map(({ key, partition, rate, busy }) => [shortened(key), partition, rate, busy]);
  return [
    [heading, ...indented(table(['OWNER', 'PARTITIONS', 'LAG', 'UNSETTLED'], owners))],
    indented(hot.length > 0 ? table(['BUSIEST KEY', 'PARTITION', 'RUNS/S', 'BUSY'], hot) : []),
  ];
}

function indented(lines: string[]): string[] {
  return lines.map((line) => `  ${line}`);
}
