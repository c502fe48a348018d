import {
  Contract,
  ContractSubject,
  type MessageContract,
  type MessageSubject,
} from '../features/contracts/contract.js';
import { messageOf } from '../util/error-text.js';
import { SubjectPattern } from '../util/subject.js';
import { show } from '../util/text.js';

/** Returns the filter that selects a subject with wildcards, all subjects of a contract, or one of them. */
export function toFilter(subject: string | MessageContract | MessageSubject): string {
  if (subject instanceof Contract) return subject.pattern.filter;
  if (subject instanceof ContractSubject) return subject.toString();
  try {
    return new SubjectPattern(subject as string).filter;
  } catch (cause) {
    throw new TypeError(`The subject ${show(subject)} is invalid: ${messageOf(cause)}.`, { cause });
  }
}
