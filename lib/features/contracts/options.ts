import type { OptionRules } from '../../core/config/option-rules.js';
import { covers, overlaps, type SubjectPattern } from '../../util/subject.js';
import { checkContracts, type Contract } from './contract.js';

/** @internal The handler option `messages`. A handler whose subject is a contract has it too, with that one contract. */
export const messagesRules: OptionRules<{ messages?: readonly Contract[] | undefined }> = {
  check: (value, path) =>
    Array.isArray(value) && value.length === 0 ? [`\`${path}\` must list a contract.`] : checkContracts(value, path),
  problems: ({ messages = [] }, pattern) =>
    pattern ? messages.flatMap((contract, index) => problemsOf(contract, messages.slice(0, index), pattern)) : [],
};

function problemsOf({ template, pattern }: Contract, earlier: readonly Contract[], handler: SubjectPattern): string[] {
  const listed = `\`messages\` lists ${template}`;
  if (!overlaps(handler.filter, pattern.filter)) {
    return [`${listed}, which the subject ${handler.template} never matches. Remove it, or widen the subject.`];
  }
  const wider = earlier.find((each) => covers(each.pattern.filter, pattern.filter));
  if (wider)
    return [`${listed} after ${wider.template}, which takes all of its messages. List the narrower one first.`];
  return [...pattern.positions]
    .filter(([name, position]) => (handler.positions.get(name) ?? position) !== position)
    .map(([name]) => `${listed}, whose {${name}} is another token than in ${handler.template}. Rename one of them.`);
}
