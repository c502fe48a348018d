import type { DeadLetterReason } from '../lib/core/delivery/delivery.js';

export const REASONS: Record<DeadLetterReason, string> = {
  exhausted: 'Every attempt failed.',
  'non-retryable': 'The handler said that a retry cannot help.',
  undecodable: 'The payload could not be decoded.',
  invalid: 'The message did not pass validation.',
  refused: 'A guard refused the message.',
  crashed: 'Workers died while they ran it.',
  'max-deliveries': "The consumer's limit of deliveries was reached.",
  gap: 'An earlier version of its key never arrived.',
  parked: 'It has not run. It waits behind the failed message of its key.',
};
