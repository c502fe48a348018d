import { ConflictException, HttpException, NotFoundException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import type { DeadLetter } from 'nest-jetstream';

const refuse = () => {
  throw new Error('no reading');
};
const errorWith = (fields: object, message = 'failed') => Object.assign(new Error(message), fields);
const withGetter = (field: string) => Object.defineProperty(new Error('failed'), field, { get: refuse });
const cyclic = (value: any) => Object.assign(value, { self: value, cause: value });
function revoked() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}
const saying = (text: string) => ({ message: expect.stringContaining(text) });

export const THROWN: [what: string, make: () => unknown, stored: object][] = [
  ['a message with no string form', () => errorWith({ message: { toString: 'x', why: 'full' } }), saying('full')],
  ['a symbol for a message', () => errorWith({ message: Symbol('full') }), saying('full')],
  ['a name with no string form', () => errorWith({ name: Object.create(null) }), { name: 'Error', message: 'failed' }],
  ['a stack with no string form', () => errorWith({ stack: Object.create(null) }), { message: 'failed', stack: '' }],
  ['a message that throws', () => withGetter('message'), { name: 'Error' }],
  ...['name', 'stack', 'cause', 'code', 'errors'].map((field): (typeof THROWN)[number] => [
    `a ${field} that throws`,
    () => withGetter(field),
    { message: 'failed' },
  ]),
  ['a revoked proxy', revoked, saying('cannot be read')],
  [
    'a proxy that refuses everything',
    () => new Proxy(new Error(), { get: refuse, has: refuse, getPrototypeOf: refuse, ownKeys: refuse }),
    saying('cannot be read'),
  ],
  ['a proxy that refuses `in`', () => new Proxy(new Error('failed'), { has: refuse }), { message: 'failed' }],
  ['a revoked proxy for a cause', () => errorWith({ cause: revoked() }), { message: 'failed' }],
  ['a frozen error', () => Object.freeze(errorWith({ code: 'E1' })), { message: 'failed', code: 'E1' }],
  ['an object with no prototype', () => Object.assign(Object.create(null), { why: 'full' }), saying('full')],
  ['a cyclic object', () => cyclic({ why: 'full' }), saying('full')],
  ['a cyclic error', () => cyclic(new Error('failed')), { message: 'failed' }],
  ['a bigint for a code', () => errorWith({ code: 1n }), { message: 'failed' }],
  ['a symbol', () => Symbol('full'), saying('full')],
  ['null', () => null, { message: 'null' }],
  ['an object with a message', () => ({ message: 'full', code: 7 }), { message: 'full', code: 7 }],
  ['an error with fields and no message', () => errorWith({ why: 'full' }, ''), saying('full')],
  [
    'an AggregateError with no message',
    () => new AggregateError([errorWith({ code: 'ECONNREFUSED' }, 'on ::1'), 'on 127.0.0.1']),
    {
      message: 'on ::1; on 127.0.0.1',
      causes: [{ message: 'on ::1', code: 'ECONNREFUSED' }, { message: 'on 127.0.0.1' }],
    },
  ],
  [
    'causes of any kind',
    () => new Error('outer', { cause: new RangeError('middle', { cause: { status: 503 } }) }),
    {
      causes: [{ name: 'RangeError', message: 'middle' }, { message: '{ status: 503 }' }],
      stack: expect.stringMatching(/^Error: outer\n[^]*Caused by: RangeError: middle\n[^]*status: 503/),
    },
  ],
  [
    'a message of a megabyte',
    () => new Error('x'.repeat(1e6), { cause: new Error('inner') }),
    { causes: [{ message: 'inner' }], stack: expect.stringContaining('\n    at ') },
  ],
  [
    'an RpcException of an object',
    () => new RpcException({ code: 409, why: 'full' }),
    { ...saying('full'), code: 409 },
  ],
  [
    'an RpcException with a message and more',
    () => new RpcException({ status: 'error', message: 'no stock', code: 'STOCK', sku: 'a1' }),
    { message: "no stock: { sku: 'a1' }", code: 'STOCK' },
  ],
  [
    'an RpcException of an error',
    () => new RpcException(errorWith({ code: 'E1' })),
    { message: 'failed', code: 'E1', causes: [{ message: 'failed' }] },
  ],
  [
    'an HttpException with a response object',
    () => new HttpException({ code: 'LIMIT', why: 'full' }, 429, { cause: new Error('inner') }),
    { ...saying('full'), code: 'LIMIT', causes: [{ message: 'inner' }] },
  ],
  ["one of Nest's own exceptions", () => new NotFoundException('no order'), { message: 'no order' }],
  [
    'an exception with a list of messages',
    () => new ConflictException({ message: ['a', 'b'], code: 'TWICE' }, { cause: new Error('inner') }),
    { ...saying('a; b'), code: 'TWICE', causes: [{ message: 'inner' }] },
  ],
  [
    'an RpcException for a cause',
    () => new Error('outer', { cause: new RpcException({ code: 5, why: 'full' }) }),
    { causes: [{ ...saying('full'), code: 5 }] },
  ],
];

export function throwAt(index: number): never {
  throw THROWN[index]![1]();
}

export function expectAllStored(letters: DeadLetter[], runs: number[]) {
  const byName = (value: (index: number) => unknown) => Object.fromEntries(THROWN.map(([what], n) => [what, value(n)]));
  expect(byName((n) => letters.find(({ data }) => Buffer.from(data).toString() === String(n)))).toMatchObject(
    byName((n) => ({ reason: 'exhausted', attempts: 2, error: THROWN[n]![2] })),
  );
  expect(byName((n) => runs.filter((each) => each === n).length)).toEqual(byName(() => 2));
}
