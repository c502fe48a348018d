import { type Command, Option } from 'commander';
import type { DeadLetterFilter } from '../admin/selection.js';
import { DEAD_LETTER_REASONS } from '../core/delivery/delivery.js';
import { usage } from './exit.js';
import { toName, toSubject, toTime } from './values.js';

export function addFilterFlags(command: Command): Command {
  return command
    .option('--consumer <name>', 'only those of this consumer', toName)
    .option('--key <key>', 'only those of this parked key')
    .option('--subject <subject>', 'only those whose subject matches; it may hold * and >', toSubject)
    .addOption(new Option('--reason <reason>', 'only those with this reason').choices(DEAD_LETTER_REASONS))
    .option('--since <time>', 'only those that failed then or later: an ISO date, or a duration ago such as 2h', toTime)
    .option('--until <time>', 'only those that failed before then', toTime);
}

export function filterOf({ consumer, key, subject, reason, since, until }: DeadLetterFilter): DeadLetterFilter {
  if (since && until && since >= until) usage('--since must be earlier than --until, as in --since 2h --until 1h.');
  return { consumer, key, subject, reason, since, until };
}
