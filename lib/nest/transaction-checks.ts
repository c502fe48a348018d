import { mergeOptions } from '../options/handler-options.js';
import type { ModuleSettings } from '../options/module-options.js';
import type { Database } from '../features/sql/database-status.js';
import { formatDuration, toMillis } from '../util/duration.js';
import type { Handler } from './discovery.js';
import { TAKES_TRANSACTION } from './handler.decorator.js';

/** Returns a problem for each conflict between `transactional` and the handler's other options or parameters. */
export function transactionProblems(
  { label, owner, name, declaration }: Handler,
  { defaults }: ModuleSettings,
  database: Database | undefined,
): string[] {
  const { transactional, batch, ordered, idempotency } = mergeOptions(defaults, declaration.options);
  if (!transactional) {
    return Reflect.hasMetadata(TAKES_TRANSACTION, owner.prototype as object, name)
      ? [`${label}: it takes @Tx(), but has no transaction. Set \`transactional: true\`.`]
      : [];
  }
  if (declaration.options.connection !== undefined) {
    return [`${label}: \`transactional\` works on the default connection only. Remove it or \`connection\`.`];
  }
  if (!database) {
    return [
      `${label}: \`transactional\` needs a database. Import JetStreamSqlModule.forRoot({ database }) from 'nest-jetstream/sql'.`,
    ];
  }
  const own = declaration.options.idempotency;
  const problems = [
    transactional === 'staged' &&
      ordered &&
      "`transactional: 'staged'` does not keep order, so it cannot be combined with `ordered`. Use `transactional: true`.",
    transactional === 'staged' &&
      batch &&
      "`batch` cannot be combined with `transactional: 'staged'`, which handles its rows one by one. Use `transactional: true`.",
    typeof own === 'object' &&
      own.store &&
      '`idempotency.store` has no effect with `transactional`, whose inbox is the store. Remove it.',
    idempotency?.ttl !== undefined &&
      toMillis(idempotency.ttl) > database.retention &&
      `\`idempotency.ttl\` is longer than the ${formatDuration(database.retention)} for which the inbox keeps its keys. Raise JetStreamSqlModule's \`retention\`.`,
  ];
  return problems.flatMap((problem) => (problem ? `${label}: ${problem}` : []));
}
