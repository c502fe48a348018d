import { toStandardJsonSchema } from '@valibot/to-json-schema';
import { JetStreamHandler } from 'nest-jetstream';
import { defineMessage, typeOnly } from 'nest-jetstream/contracts';
import * as v from 'valibot';
import { z } from 'zod';
import { accepts, documentOf, messageOf } from './support';

const ZodTree = z.object({
  n: z.number(),
  get children() {
    return z.array(ZodTree);
  },
});
const ValibotTree: v.GenericSchema = v.object({ n: v.number(), children: v.array(v.lazy(() => ValibotTree)) });
const tree = (n: unknown) => ({ n: 1, children: [{ n: 2, children: [{ n, children: [] }] }] });
const Money = z.object({ n: z.number() }).meta({ id: 'Geld/€ ~100%' });
const given = (jsonSchema: object) => ({ schema: z.object({ ignored: z.date() }), jsonSchema });
const treeAt = ($ref: string) => ({ properties: { n: { type: 'number' }, children: { items: { $ref } } } });

it.each<[string, any, (n: unknown) => unknown]>([
  ["a transform's input", { schema: z.number().transform((n) => new Date(n)) }, (n) => n],
  ['a recursive zod schema', { schema: ZodTree }, tree],
  ['a recursive part', { schema: z.object({ tree: ZodTree }) }, (n) => ({ tree: tree(n) })],
  ['a schema with an id', { schema: Money }, (n) => ({ n })],
  ['a shared schema', { schema: z.tuple([Money, Money.describe('Tax').nullable()]) }, (n) => [{ n: 1 }, { n }]],
  [
    'properties named like keywords',
    { schema: z.object({ default: Money, $id: Money }) },
    (n) => ({ default: { n: 1 }, $id: { n } }),
  ],
  ['a recursive Valibot schema', { schema: toStandardJsonSchema(ValibotTree) }, tree],
  ['a given schema with an $id', given({ $id: 'urn:shop:tree', ...treeAt('urn:shop:tree#') }), tree],
  ['a given schema with an inner $id', given({ items: { $id: 'Tree', ...treeAt('#') } }), (n) => [tree(n)]],
  ['a given anchor', given({ $ref: '#t', definitions: { a: { $id: '#t', ...treeAt('#t') } } }), tree],
  ['a given pointer', given({ properties: { 'a b': treeAt('#/properties/a%20b') } }), (n) => ({ 'a b': tree(n) })],
])('the embedded JSON Schema of %s still tells good payloads from bad', async (_, definition, payloadWith) => {
  const before = JSON.stringify(definition.jsonSchema);

  const { document, warnings } = await documentOf({ run: JetStreamHandler(defineMessage('jobs.{id}', definition)) });

  const { payload } = messageOf(document, 'run');
  expect(warnings).toEqual([]);
  expect([3, 'three'].map((n) => accepts(document, payload, payloadWith(n)))).toEqual([true, false]);
  expect(JSON.stringify(definition.jsonSchema)).toBe(before);
});

it('definitions with the same name in two contracts stay apart', async () => {
  const contract = (type: string) =>
    defineMessage(`jobs.${type}`, given({ $ref: '#/definitions/A', definitions: { A: { type } } }));

  const { document } = await documentOf({
    a: JetStreamHandler(contract('number')),
    b: JetStreamHandler(contract('string')),
  });

  expect(['a', 'b'].map((method) => accepts(document, messageOf(document, method).payload, 1))).toEqual([true, false]);
});

it('data inside a schema is not taken for a schema', async () => {
  const schema = z.object({ a: z.unknown().default({ $id: 'kept' }) });

  const { document } = await documentOf({}, { sends: [defineMessage('jobs.a', { schema })] });

  expect(document.components.schemas['jobs.a'].properties.a.default).toEqual({ $id: 'kept' });
});

it('one warning names the contracts that have no JSON Schema, and their messages stay', async () => {
  const sends = [
    defineMessage('jobs.valibot', { schema: v.string() }),
    defineMessage('jobs.class', { schema: class Job {} }),
    defineMessage('jobs.type', { schema: typeOnly<string>(), description: 'Still here.' }),
  ];

  const { document, warnings } = await documentOf({}, { sends });

  expect(warnings).toEqual([expect.stringMatching(/left out: jobs.class, jobs.type, jobs.valibot\. .*`jsonSchema`/)]);
  expect(document.components.schemas).toEqual({});
  expect(document.components.messages['jobs.type']).toEqual({
    title: 'jobs.type',
    description: 'Still here.',
    contentType: 'application/json',
  });
});

const circular: any = {};
circular.items = circular;

it.each<[string, any]>([
  ['Date cannot be represented', { schema: z.object({ at: z.date() }) }],
  ['"date" schema cannot be converted', { schema: toStandardJsonSchema(v.date()) }],
  ["'#/definitions/Gone' leads nowhere", given({ items: { $ref: '#/definitions/Gone' } })],
  ['circular', given(circular)],
])('a schema that fails with "%s" gets one warning, and the rest is described', async (reason, definition) => {
  const Broken = defineMessage('jobs.broken', definition);

  const { document, warnings } = await documentOf(
    { run: JetStreamHandler(Broken) },
    { sends: [Broken, defineMessage('jobs.fine', { schema: z.string() })] },
  );

  expect(warnings).toEqual([expect.stringMatching(new RegExp(`of jobs.broken .*${reason}.*\`jsonSchema\``, 's'))]);
  expect(messageOf(document, 'run')).not.toHaveProperty('payload');
  expect(document.components.schemas).toEqual({ 'jobs.fine': { type: 'string' } });
});
