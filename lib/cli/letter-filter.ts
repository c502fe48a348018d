import { type Command, Option } from 'commander';
import type { DeadLetterFilter } from '../admin/selection.js';
import { DEAD_LETTER_REASONS } from '../core/delivery/delivery.js';
import { usage } from './exit.js';
import { toName, toSubject, toTime } from './values.js';

export function addFilterFlags(command: Command): Command {
  return command
    .option('--consumer <name>', 'only dead letters of this consumer', toName)
    .option('--key <key>', 'only dead letters of this parked key')
    .option('--subject <subject>', 'only dead letters whose subject matches; * and > are wildcards', toSubject)
    .addOption(new Option('--reason <reason>', 'only dead letters with this reason').choices(DEAD_LETTER_REASONS))
    .option(
      '--since <time>',
      'only dead letters that failed at or after this time: an ISO date, or a duration ago such as 2h',
      toTime,
    )
    .option('--until <time>', 'only dead letters that failed before this time', toTime);
}

export function filterOf({ consumer, key, subject, reason, since, until }: DeadLetterFilter): DeadLetterFilter {
  if (since && until && since >= until) usage('--since must be earlier than --until, as in --since 2h --until 1h.');
  return { consumer, key, subject, reason, since, until };
}
