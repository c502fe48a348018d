import { covers, overlaps, SubjectPattern } from '../../lib/util/subject';
import { fc } from './property';

// Read as regular expressions, the two literals would match other tokens. No filter contains the third token.
const LITERALS = ['a+', '(a|🛒)'];
const TOKENS = [...LITERALS, 'a'];

const filter = fc
  .tuple(fc.array(fc.constantFrom(...LITERALS, '*'), { maxLength: 2 }), fc.constantFrom(...LITERALS, '*', '>'))
  .map((tokens) => tokens.flat().join('.'));

function subjectsOf(length: number): string[] {
  return length === 1 ? TOKENS : subjectsOf(length - 1).flatMap((head) => TOKENS.map((t) => `${head}.${t}`));
}

/** Every subject up to one token longer than the longest filter. */
const SUBJECTS = [1, 2, 3, 4].flatMap(subjectsOf);

function modelMatches([want, ...wants]: string[], [token, ...tokens]: string[]): boolean {
  if (want === undefined || token === undefined) return want === token;
  return want === '>' || ((want === '*' || want === token) && modelMatches(wants, tokens));
}

const matchedBy = (text: string) => SUBJECTS.filter((subject) => modelMatches(text.split('.'), subject.split('.')));

describe('subject filters, against a list of all subjects', () => {
  it('match exactly the subjects that the model does', () => {
    fc.assert(
      fc.property(filter, (text) => {
        const pattern = new SubjectPattern(text);
        expect(SUBJECTS.filter((subject) => pattern.matches(subject))).toEqual(matchedBy(text));
      }),
    );
  });

  it('overlap when some subject matches both', () => {
    fc.assert(
      fc.property(filter, filter, (a, b) => {
        const others = matchedBy(b);
        expect(overlaps(a, b)).toBe(matchedBy(a).some((subject) => others.includes(subject)));
      }),
      { numRuns: 600 },
    );
  });

  it('cover another when they match all of its subjects', () => {
    fc.assert(
      fc.property(filter, filter, (outer, inner) => {
        const outers = matchedBy(outer);
        expect(covers(outer, inner)).toBe(matchedBy(inner).every((subject) => outers.includes(subject)));
      }),
      { numRuns: 600 },
    );
  });

  it('take a parameter for a `*`, and return the token in its place', () => {
    fc.assert(
      fc.property(filter, fc.nat(), (text, pick) => {
        const tokens = text.split('.');
        const pattern = new SubjectPattern(tokens.map((t, at) => (t === '*' ? `{p${at}}` : t)).join('.'));
        const subjects = matchedBy(text);
        const subject = subjects[pick % subjects.length]!;
        const named = subject.split('.').flatMap((t, at) => (tokens[at] === '*' ? [[`p${at}`, t]] : []));

        expect(pattern.filter).toBe(text);
        expect(pattern.params(subject)).toEqual(Object.fromEntries(named));
      }),
    );
  });
});
