import { derivedConsumerName } from '../../lib/core/topology/names';
import { fc } from './property';

const service = fc.stringMatching(/^[\w-]{1,64}$/);
const token = fc.oneof(fc.constantFrom('*', '>'), fc.string({ unit: 'binary', minLength: 1, size: 'medium' }));
const filter = fc.array(token, { minLength: 1 }).map((tokens) => tokens.join('.'));

describe('a derived consumer name', () => {
  it('never changes, as a new name would replay the stream', () => {
    expect(derivedConsumerName('billing', 'orders.*.placed')).toBe('billing-orders_any_placed-3851edb04a1e');
  });

  it('is legal on the server for any service and subject', () => {
    fc.assert(
      fc.property(service, filter, (name, subject) => {
        expect(derivedConsumerName(name, subject)).toMatch(/^[\w-]{1,200}$/);
      }),
    );
  });

  it('differs for services and subjects that read alike', () => {
    const lookalike = fc.tuple(
      fc.constantFrom('a', 'a-a', 'a_a'),
      fc
        .array(fc.constantFrom('a', 'a_a', 'a-a', '*', 'any', 'é', 'è', 'x'.repeat(70)), {
          minLength: 1,
          maxLength: 3,
        })
        .map((tokens) => tokens.join('.')),
    );
    fc.assert(
      fc.property(fc.uniqueArray(lookalike, { minLength: 30, selector: String }), (pairs) => {
        expect(new Set(pairs.map((pair) => derivedConsumerName(...pair))).size).toBe(pairs.length);
      }),
      { numRuns: 30 },
    );
  });
});
