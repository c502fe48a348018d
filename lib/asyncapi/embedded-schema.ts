// A JSON Schema's references start at its own root. Inside an AsyncAPI document they start at the document's root, so
// each one is rewritten.
import { unescape as unescapeUri } from 'node:querystring';
import { isObject } from '../util/check.js';
import { show } from '../util/text.js';
import { ownPart, refTo, textPart } from './ids.js';

type Schema = Record<string, unknown>;
type Path = readonly string[];

/** The keywords whose value is a schema or a list of schemas. Others, such as `default`, hold data. */
const WITH_SCHEMAS = [
  ...['items', 'additionalItems', 'contains', 'additionalProperties', 'propertyNames'],
  ...['allOf', 'anyOf', 'oneOf', 'not', 'if', 'then', 'else'],
];
/** Valibot writes `$defs` even for draft 7. */
const DEFINITIONS = ['definitions', '$defs'];
const WITH_NAMED_SCHEMAS = ['properties', 'patternProperties', 'dependencies', ...DEFINITIONS];

/** One schema inside another. */
interface Subschema {
  readonly schema: Schema;
  readonly path: Path;
  /** The path of the nearest schema with a URI as its `$id`, where a reference such as `#/properties/a` starts. */
  readonly base: Path;
}

/** A JSON Schema as entries of `components.schemas`. */
export interface EmbeddedSchema {
  readonly components: readonly (readonly [id: string, schema: unknown])[];
  readonly ref: object;
  /** The reference to the schema of the property `data`, if there is one. */
  readonly dataRef: object | undefined;
}

/**
 * Each definition becomes a component of its own. It cannot stay in the root, because tools ignore everything next to a
 * `$ref`, and zod's root is a `$ref` if the schema has an id.
 *
 * @throws Error if a reference leads nowhere.
 */
export function embed(original: object, id: string): EmbeddedSchema {
  const root = JSON.parse(JSON.stringify(original)) as Schema;
  const subschemas = subschemasOf(root, [], []);
  const named = new Map(subschemas.map(({ schema, path }) => [schema.$id, path]));
  const definitionId = (keyword: string, name: string): string =>
    [id, ownPart(keyword.replace('$', '')), textPart(name)].join('.');
  const toRef = (path: Path): { $ref: string } => {
    const [keyword = '', name, ...rest] = path;
    const isInDefinition = DEFINITIONS.includes(keyword) && name !== undefined;
    return refTo('components', 'schemas', ...(isInDefinition ? [definitionId(keyword, name), ...rest] : [id, ...path]));
  };
  const targetOf = ({ $ref: ref }: Schema, base: Path): Path | undefined => {
    if (typeof ref !== 'string') return undefined;
    const [uri, pointer = ''] = ref.split(/#(.*)/s);
    const start = uri ? (named.get(uri) ?? named.get(`${uri}#`)) : base;
    // A reference to another file stays as it is.
    if (!start) return undefined;
    const target = /^[^/]/.test(pointer) ? named.get(`#${pointer}`) : follow(root, start, pointer);
    if (!target) throw new Error(`its reference ${show(ref)} leads nowhere`);
    return target;
  };

  const data = follow(root, targetOf(root, []) ?? [], '/properties/data');
  for (const { schema, base } of subschemas) {
    const target = targetOf(schema, base);
    if (target) Object.assign(schema, toRef(target));
    delete schema.$id;
    delete schema.$schema;
  }
  const definitions = DEFINITIONS.flatMap((keyword) =>
    Object.entries(root[keyword] ?? {}).map(([name, schema]) => [definitionId(keyword, name), schema] as const),
  );
  for (const keyword of DEFINITIONS) delete root[keyword];
  return { components: [[id, root], ...definitions], ref: toRef([]), dataRef: data && toRef(data) };
}

function subschemasOf(schema: unknown, path: Path, outerBase: Path): Subschema[] {
  if (Array.isArray(schema))
    return schema.flatMap((each, index) => subschemasOf(each, [...path, `${index}`], outerBase));
  if (!isObject(schema)) return [];
  const base = typeof schema.$id === 'string' && !schema.$id.startsWith('#') ? path : outerBase;
  return [
    { schema, path, base },
    ...WITH_SCHEMAS.flatMap((keyword) => subschemasOf(schema[keyword], [...path, keyword], base)),
    ...WITH_NAMED_SCHEMAS.flatMap((keyword) =>
      Object.entries(schema[keyword] ?? {}).flatMap(([name, each]) =>
        subschemasOf(each, [...path, keyword, name], base),
      ),
    ),
  ];
}

/** Returns the path that a JSON Pointer leads to from `start`, or `undefined` if nothing is there. */
function follow(root: Schema, start: Path, pointer: string): Path | undefined {
  const toPath = (text: string): Path => [
    ...start,
    ...text
      .split('/')
      .slice(1)
      .map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~')),
  ];
  // A pointer in a URI is percent-encoded, but zod writes a definition's name as it is.
  return [pointer, unescapeUri(pointer)].map(toPath).find((path) => exists(root, path));
}

function exists(value: unknown, [key, ...rest]: Path): boolean {
  if (key === undefined) return true;
  return (
    typeof value === 'object' && value !== null && Object.hasOwn(value, key) && exists((value as Schema)[key], rest)
  );
}
