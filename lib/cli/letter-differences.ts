import type { DeadLetterSelection, Difference } from '../admin/selection.js';
import { counted } from './output.js';

/** Explains why a redrive's count is not the number of dead letters that `dlq list` shows for the same filters. */
export class Differences {
  private keys = 0;
  private ofKeys = 0;
  private repeated = 0;

  readonly add = (difference: Difference, count: number): void => {
    if (difference === 'repeated') this.repeated += count;
    else {
      this.keys++;
      this.ofKeys += count;
    }
  };

  explain({ ids, group, subject, reason, since, until }: DeadLetterSelection): string[] {
    const { keys, ofKeys, repeated } = this;
    const mayLeaveOutSome = [ids, group, subject, reason, since, until].some(Boolean);
    const lines: string[] = [];
    if (mayLeaveOutSome && ofKeys > keys) {
      lines.push(
        `That includes all ${ofKeys} of ${counted(keys, 'parked key')}, because a key is released as a whole.`,
      );
    }
    if (repeated > 0) {
      const why = 'whose message has another one, or was redriven already. A message runs only once';
      lines.push(`That leaves out ${counted(repeated, 'dead letter')} ${why}.`);
    }
    return lines;
  }
}
