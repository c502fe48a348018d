import { refuseIfAny } from '../../../core/errors.js';
import type { Sql } from '../sql.js';
import type { SqlRoute } from '../transactional.js';

/** Checks for staged rows that no handler reads. Their messages were acked, so NATS does not deliver them again. */
export async function checkStranded(sql: Sql, routes: readonly SqlRoute[]): Promise<void> {
  if (routes.length === 0) return;
  const backlogs = await sql.query<{ consumer: string; count: string }>(
    `select consumer, count(*)::text as count from ${sql.tables.staged} where service = $1::text group by consumer`,
    [sql.service],
  );
  const problems: string[] = [];
  for (const { consumer, count } of backlogs) {
    const route = routes.find((each) => each.consumer === consumer);
    if (route?.options.transactional === 'staged') continue;
    const fix = `Run a handler with \`transactional: 'staged'\` and \`durable: '${consumer}'\` until they are done.`;
    if (route) problems.push(`${route.label}: it is not staged, and would strand ${count} staged message(s). ${fix}`);
    else sql.context.notifier.log('warn', `No handler here reads ${count} staged message(s) of ${consumer}. ${fix}`);
  }
  refuseIfAny(problems);
}
