import type { RecordKind } from '../../../broker/key-value.js';
import * as shape from '../../../util/shape.js';
import { FAILURE_FIELDS } from '../../dead-letters/store.js';
import type { LetterKind } from '../../dead-letters/message-store.js';
import { HEAD_FIELDS } from '../../dead-letters/letter-format.js';

const LOAD_FIELDS = { rate: shape.number, busy: shape.number };
const KEY_FIELDS = { consumer: shape.text, partition: shape.count, key: shape.text };

export const LEASE_TABLE: RecordKind = {
  name: 'lease table',
  shape: shape.object({
    layout: shape.text,
    counter: shape.count,
    workers: shape.mapOf(
      shape.object({
        beat: shape.count,
        lease: shape.number,
        leaving: shape.flag,
        hotKeys: shape.listOf(shape.object({ key: shape.text, ...LOAD_FIELDS })),
      }),
    ),
    partitions: shape.listOf(
      shape.object({
        owner: shape.nullable(shape.text),
        target: shape.nullable(shape.text),
        token: shape.count,
        crashes: shape.count,
        ...LOAD_FIELDS,
      }),
    ),
  }),
  advice: () =>
    'Its handler pauses until every lease has expired, which takes one `ackWait`, and a worker then replaces it. ' +
    'Do not remove it, as two workers could then own one partition.',
};

export const POSITION: RecordKind = {
  name: 'version position',
  shape: shape.object({ next: shape.count }),
  advice: () =>
    'Its key expects its first version again: a later one is handled as a gap, and a repeat of the first would run. ' +
    'If the gap parks the key, redrive it.',
};

export const KEY_IS_PARKED = 'Its key is parked, with all of its messages. Redrive the key to continue.';

export const BLOCKED_KEY: RecordKind = {
  name: 'record of a blocked key',
  shape: shape.object({
    ...KEY_FIELDS,
    state: shape.oneOf('waiting', 'parked'),
    scheme: shape.text,
    next: shape.optional(shape.count),
    gap: shape.optional(shape.object({ version: shape.count, since: shape.number })),
    failure: shape.optional(shape.object({ ...FAILURE_FIELDS, order: shape.count })),
  }),
  advice: (remove, recovered) => (recovered ? KEY_IS_PARKED : `No message waits behind it. Remove it with ${remove}.`),
};

export const BACKLOG_ENTRY: LetterKind = {
  name: 'backlog entry',
  shape: shape.object({ ...HEAD_FIELDS, ...KEY_FIELDS, order: shape.count, addedAt: shape.date }),
  advice: (id) =>
    `It cannot run, so its key is parked when it reaches it. Remove it with \`nest-jetstream dlq discard p${id}\`, and then redrive the key. ` +
    'In a handler with `group`, it becomes an ordinary dead letter instead.',
};
