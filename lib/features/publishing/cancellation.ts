import { randomUUID } from 'node:crypto';
import { headerBytes, headersFrom, MESSAGE_ID } from '../../broker/headers.js';
import { messageOf } from '../../util/error-text.js';
import { publishSubjectProblem } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { type MessageSubject, readSubject } from '../contracts/contract.js';
import { checkTimerName } from '../scheduling/options.js';
import { addCancellation } from '../scheduling/timing.js';
import type { Outgoing } from './outgoing.js';
import { PublishError } from './publish-error.js';

/** Returns the cancellation of a timer as a message, so that it takes the same queues as the timer's publish. */
export function toCancellation(given: string | MessageSubject, timer: string): Outgoing {
  try {
    const { text: subject } = readSubject(given);
    const problem = publishSubjectProblem(subject);
    if (problem) throw new TypeError(`the subject is invalid, as ${problem}.`);
    const [nameProblem] = checkTimerName(timer, 'timer');
    if (nameProblem) throw new TypeError(nameProblem);
    const id = randomUUID();
    const headers = headersFrom([[MESSAGE_ID, [id]]]);
    const timing = addCancellation(headers, timer);
    return { subject, id, idIsOurs: true, data: new Uint8Array(0), headers, size: headerBytes(headers), timing };
  } catch (cause) {
    throw new PublishError('invalid', `Cannot cancel a timer of ${show(given)}: ${messageOf(cause)}`, { cause });
  }
}
