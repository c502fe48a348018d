import type { ConsumerStatus, ServiceStatus } from '../../admin/status.js';
import type { StatusReading } from '../protocol.js';
import type { Redactor } from './redactor.js';

type FailingRow = NonNullable<ServiceStatus['outbox']>['failing'][number];

export async function redactStatus(redactor: Redactor, given: ServiceStatus): Promise<Omit<StatusReading, 'at'>> {
  const status = structuredClone(given);
  const parked = status.consumers.flatMap(({ ordered }) => ordered?.parkedKeys ?? []);
  const realKeys = parked.map(({ key }) => key);
  await Promise.all([
    ...[status, ...status.consumers, ...status.sources].map(async (part) => {
      part.problems = await Promise.all(part.problems.map((problem) => redactor.text(problem)));
    }),
    ...parked.map(async (each) => Object.assign(each, await redactor.texts({ key: each.key, error: each.error }))),
    ...status.consumers.flatMap(busyKeys).map(async (each) => (each.key = await redactor.key(each.key))),
    ...status.consumers.map(async ({ circuitBreaker: breaker }) => {
      if (breaker?.lastError) breaker.lastError = await redactor.text(breaker.lastError);
    }),
    ...(status.outbox?.failing ?? []).map((row) => redactRow(redactor, row)),
  ]);
  if (status.sqlError !== undefined) status.sqlError = await redactor.text(status.sqlError);
  const changed = parked.map(({ key }) => key).filter((key, index) => key !== realKeys[index]);
  return { status, redactedKeys: [...new Set(changed)] };
}

function busyKeys({ ordered, groups }: ConsumerStatus): { key: string }[] {
  return [...(ordered?.hotKeys ?? []), ...(groups?.hotKeys ?? []), ...(groups?.backlogs ?? [])];
}

async function redactRow(redactor: Redactor, row: FailingRow): Promise<void> {
  const { subject, key, error } = row;
  const id = (await redactor.texts({ subject, key: row.id })).key;
  Object.assign(row, await redactor.texts({ subject, key: key ?? undefined, error }), { id });
}
