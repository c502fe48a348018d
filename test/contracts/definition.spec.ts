import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { JetStreamConfigurationError, PublishError } from 'nest-jetstream';
import { defineMessage, typeOnly } from 'nest-jetstream/contracts';
import { fc } from '../unit/property';

const schema = typeOnly<object>();
const Shipped = defineMessage('shops.{shop}.orders.{orderId}.shipped', { schema });

it('fills in strings and whole numbers', () => {
  expect(`${Shipped.subject({ shop: 'Tromsø-1', orderId: 42 })}`).toBe('shops.Tromsø-1.orders.42.shipped');
  expect(JSON.stringify(Shipped.subject({ shop: '$&{orderId}', orderId: 0n }))).toBe(
    '"shops.$&{orderId}.orders.0.shipped"',
  );
});

it.each(['', 'a.b', '*', '>', 'a b', '42\n', '\u00a042', undefined, null, NaN, 1.5, 1e21, {}, ['a']])(
  'refuses the parameter %p, and names it',
  (orderId) => {
    const fill = () => Shipped.subject({ shop: 'oslo', orderId: orderId as string });

    expect(fill).toThrow(PublishError);
    expect(fill).toThrow(/\{orderId\} must be/);
  },
);

it('never lets a parameter change another token', () => {
  const text = fc.string({ unit: fc.constantFrom('a', 'é', '.', '*', '>', ' ', '{', '}', '$'), maxLength: 3 });
  fc.assert(
    fc.property(text, text, (shop, orderId) => {
      const fill = () => `${Shipped.subject({ shop, orderId })}`.split('.');
      const isToken = (value: string) => !['', '*', '>'].includes(value) && !/[. ]/.test(value);
      if (isToken(shop) && isToken(orderId)) expect(fill()).toEqual(['shops', shop, 'orders', orderId, 'shipped']);
      else expect(fill).toThrow(PublishError);
    }),
  );
});

it.each([
  ['orders.*.placed', { schema }, /cannot have a wildcard/],
  ['orders.:id', { schema }, /written \{id\}/],
  ['orders.placed', {}, /`schema` must be a Standard Schema/],
  ['orders.placed', { schema: typeOnly }, /the result of typeOnly/],
  ['orders.placed', { schema: () => true }, /`schema` must be/],
  ['orders.placed', { schema, descripton: '' }, /`descripton` is not an option/],
])('refuses to define %s with %p', (template, definition, message) => {
  const define = () => defineMessage(template, definition as { schema: typeof schema });

  expect(define).toThrow(JetStreamConfigurationError);
  expect(define).toThrow(message);
});

it('loads no other package', () => {
  const script = "require('nest-jetstream/contracts'); console.log(Object.keys(require.cache).join())";

  const loaded = execFileSync(process.execPath, ['-e', script], { cwd: join(__dirname, '../..'), encoding: 'utf8' });

  expect(loaded).toContain('contract.js');
  expect(loaded).not.toContain('node_modules');
});
