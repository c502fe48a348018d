import { type Command, InvalidArgumentError, Option } from 'commander';
import { GROUP_ID } from '../admin/groups/group-of.js';
import type { DeadLetterFilter } from '../admin/selection.js';
import { DEAD_LETTER_REASONS } from '../core/delivery/delivery.js';
import { usage } from './exit.js';
import { toName, toSubject, toTime } from './values.js';

export function addFilterFlags(command: Command): Command {
  return command
    .option('--consumer <name>', 'only dead letters of this consumer', toName)
    .option('--group <id>', 'only dead letters of this group, as shown by `dlq groups`', toGroupId)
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

export function filterOf({ consumer, group, key, subject, reason, since, until }: DeadLetterFilter): DeadLetterFilter {
  if (since && until && since >= until) usage('--since must be earlier than --until, as in --since 2h --until 1h.');
  return { consumer, group, key, subject, reason, since, until };
}

function toGroupId(text: string): string {
  const id = text.trim().toLowerCase();
  if (GROUP_ID.test(id)) return id;
  throw new InvalidArgumentError("It must be a group's id, which has 16 hex digits. `dlq groups` lists them.");
}
