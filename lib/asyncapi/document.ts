import type { Contract } from '../features/contracts/contract.js';
import type { DescribedConnection } from '../nest/offline.js';
import { channelId, toChannel } from './channels.js';
import { byId, ownPart, refTo } from './ids.js';
import { MESSAGE_FIELDS, REPLIES } from './messages.js';
import { type Operation, operationsOf } from './operations.js';
import { type Payload, toPayloads } from './payloads.js';
import { toServers } from './servers.js';

/** An [AsyncAPI 3](https://www.asyncapi.com/docs/reference/specification/v3.0.0) document, as plain JSON data. */
export interface AsyncApiDocument {
  /** The version of the AsyncAPI specification. */
  asyncapi: string;
  /** The title, version and description of the service's API. */
  info: { title: string; version: string; description?: string };
  /** The NATS servers, with no credentials. */
  servers: Record<string, Record<string, unknown>>;
  /** The subjects, by id. */
  channels: Record<string, Record<string, unknown>>;
  /** What the service receives, sends and serves, by id. */
  operations: Record<string, Record<string, unknown>>;
  /** The messages, and the JSON Schemas of their payloads, by id. */
  components: { messages: Record<string, Record<string, unknown>>; schemas: Record<string, unknown> };
  /** The service's name, and its JetStream's domain or API prefix. */
  'x-jetstream': Record<string, unknown>;
}

type Entry = readonly [id: string, value: Record<string, unknown>];

/** An operation with its messages. */
type Use = Operation & { readonly messages: readonly Entry[] };

const REPLY_CHANNEL = ownPart('reply');
const REPLY_MESSAGES = Object.entries(REPLIES).map(([name, message]): Entry => [
  `${REPLY_CHANNEL}.${ownPart(name)}`,
  message,
]);

/** @internal Describes one connection. `warn` is told about each thing that is left out. */
export function toDocument(
  connection: DescribedConnection,
  info: Partial<AsyncApiDocument['info']>,
  warn: (message: string) => void,
): AsyncApiDocument {
  const { service, jetstream, connectionOptions } = connection.settings;
  const operations = operationsOf(connection, warn);
  const payloads = toPayloads(
    operations.flatMap(({ contract }) => contract ?? []),
    warn,
  );
  const uses = operations.map((operation) => ({ ...operation, messages: messagesOf(operation, payloads) }));
  const replies = uses.some(({ hasReply }) => hasReply) ? REPLY_MESSAGES : [];
  const document: AsyncApiDocument = {
    asyncapi: '3.0.0',
    info: { title: info.title ?? service, version: info.version ?? '1.0.0', description: info.description },
    servers: toServers(connectionOptions(), warn),
    channels: byId([...channelsOf(uses), ...(replies.length > 0 ? [replyChannel()] : [])]),
    operations: byId(merged(uses, ({ id }) => id).map(([id, use]) => [id, toOperation(use)])),
    components: {
      messages: byId([...uses.flatMap(({ messages }) => messages), ...replies]),
      schemas: byId([...payloads.values()].flatMap(({ schema }) => schema?.components ?? [])),
    },
    'x-jetstream': { service, ...jetstream },
  };
  // The copy has no `undefined` fields, and shares no object with another document, so the caller may change it.
  return JSON.parse(JSON.stringify(document)) as AsyncApiDocument;
}

function messagesOf({ subject, contract, formats }: Operation, payloads: ReadonlyMap<Contract, Payload>): Entry[] {
  const payload = contract && payloads.get(contract);
  const id = payload?.id ?? `${channelId(subject)}.${ownPart('untyped')}`;
  return formats.map((format) => [
    format === 'json' ? id : `${id}.${ownPart(format)}`,
    { title: subject.template, description: contract?.description, ...MESSAGE_FIELDS[format](payload?.schema) },
  ]);
}

function channelsOf(uses: readonly Use[]): Entry[] {
  return merged(uses, ({ subject }) => channelId(subject)).map(([id, { subject, messages }]) => [
    id,
    { ...toChannel(subject), messages: componentRefs(messages) },
  ]);
}

function replyChannel(): Entry {
  const description = "The request's reply subject, which the caller chooses.";
  return [REPLY_CHANNEL, { address: null, title: 'Replies', description, messages: componentRefs(REPLY_MESSAGES) }];
}

function toOperation({ fields, subject, messages, hasReply }: Use): Record<string, unknown> {
  const on = (channel: string, entries: readonly Entry[]): object => ({
    channel: refTo('channels', channel),
    messages: Object.keys(byId(entries)).map((id) => refTo('channels', channel, 'messages', id)),
  });
  return {
    ...fields,
    ...on(channelId(subject), messages),
    ...(hasReply && { reply: on(REPLY_CHANNEL, REPLY_MESSAGES) }),
  };
}

function componentRefs(messages: readonly Entry[]): object {
  return byId(messages.map(([id]) => [id, refTo('components', 'messages', id)]));
}

/** Returns one use for each key, with the messages of all uses that have that key. */
function merged(uses: readonly Use[], keyOf: (use: Use) => string): [string, Use][] {
  const byKey = new Map<string, Use>();
  for (const use of uses) {
    const key = keyOf(use);
    byKey.set(key, { ...use, messages: [...(byKey.get(key)?.messages ?? []), ...use.messages] });
  }
  return [...byKey];
}
