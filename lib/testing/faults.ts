import { covers } from '../util/subject.js';

type Fault = 'failed-publish' | 'lost-ack';

/** The faults that a test has ordered for one service. Each happens once. */
export class Faults {
  private readonly waiting: { fault: Fault; filter: string }[] = [];

  add(fault: Fault, filter: string): void {
    this.waiting.push({ fault, filter });
  }

  /** Returns true, and uses the fault up, if one was ordered for the subject. */
  take(fault: Fault, subject: string): boolean {
    const index = this.waiting.findIndex((each) => each.fault === fault && covers(each.filter, subject));
    if (index >= 0) this.waiting.splice(index, 1);
    return index >= 0;
  }
}
