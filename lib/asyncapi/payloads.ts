import type { Contract } from '../features/contracts/contract.js';
import { isStandardSchema } from '../features/contracts/schema.js';
import { isObject } from '../util/check.js';
import { messageOf } from '../util/error-text.js';
import { channelId } from './channels.js';
import { embed, type EmbeddedSchema } from './embedded-schema.js';
import { hashOf, ownPart } from './ids.js';

/** The part of [Standard JSON Schema](https://standardschema.dev/json-schema) that is used here. */
interface Convertible {
  readonly jsonSchema?: { input?(options: { target: string }): unknown };
}

/** What the document says about a contract's payload. */
export interface Payload {
  readonly id: string;
  readonly schema: EmbeddedSchema | undefined;
}

/** Returns the payload of each contract, and warns of those that have no JSON Schema. */
export function toPayloads(contracts: readonly Contract[], warn: (message: string) => void): Map<Contract, Payload> {
  const missing = new Set<string>();
  const read = [...new Set(contracts)].map((contract) => {
    const id = channelId(contract.pattern);
    try {
      const source = jsonSchemaOf(contract);
      if (!source) missing.add(contract.template);
      const schema = source && embed(source, id);
      return { contract, id, source, schema, hash: hashOf([contract.description, source]) };
    } catch (error) {
      warn(
        `The payload of ${contract.template} is left out, because its schema could not be converted: ` +
          `${messageOf(error).replace(/\.$/, '')}. Give the contract a \`jsonSchema\`, or correct the one that it has.`,
      );
      return { contract, id, hash: hashOf([contract.description, undefined]) };
    }
  });
  if (missing.size > 0) {
    warn(
      `These contracts have no JSON Schema, so their payloads are left out: ${[...missing].sort().join(', ')}. ` +
        "Give each a `jsonSchema`, or a schema that can produce one, such as zod's, or Valibot's in toStandardJsonSchema().",
    );
  }
  return new Map(
    read.map(({ contract, id, source, schema, hash }): [Contract, Payload] => {
      if (!read.some((other) => other.id === id && other.hash !== hash)) return [contract, { id, schema }];
      // Different contracts share this subject, so each id gets a hash of its contract.
      const ownId = `${id}.${ownPart(`v${hash}`)}`;
      return [contract, { id: ownId, schema: source && embed(source, ownId) }];
    }),
  );
}

/** Returns the JSON Schema of the schema's input, which is what a message carries. */
function jsonSchemaOf({ jsonSchema, schema }: Contract): object | undefined {
  if (jsonSchema || !isStandardSchema(schema)) return jsonSchema;
  const converter = (schema['~standard'] as Convertible).jsonSchema;
  if (!converter?.input) return undefined;
  const converted = converter.input({ target: 'draft-07' });
  if (!isObject(converted)) throw new TypeError('the result is not an object');
  return converted;
}
