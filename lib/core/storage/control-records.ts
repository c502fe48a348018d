import type { RecordKind } from '../../broker/key-value.js';
import * as shape from '../../util/shape.js';

const rewrittenAtStart = (remove: string): string =>
  `An instance that wrote it restores it, and so does a restart of the service. If it is still reported then, remove it with ${remove}.`;

export const CONSUMER_RECORD: RecordKind = {
  name: 'consumer record',
  shape: shape.object({ consumer: shape.text, stream: shape.text, kind: shape.text }),
  isRemembered: true,
  advice: (remove) => `Operators' tools do not know its handler. ${rewrittenAtStart(remove)}`,
};

export const COPY_RECORD: RecordKind = {
  name: 'record of a stream with sources',
  shape: shape.object({ stream: shape.text }),
  isRemembered: true,
  advice: (remove) => `status() leaves its sources out. ${rewrittenAtStart(remove)}`,
};

export const EPOCH_RECORD: RecordKind = {
  name: 'epoch record',
  shape: shape.object({ epoch: shape.count }),
  isRemembered: true,
  advice: (remove) =>
    'An instance that has read it before restores it. Others use the first epoch, so if the consumer was ever reset ' +
    `with \`reprocess\`, finished work may run again and a replay may be skipped: repeat that reset. If not, remove it with ${remove}.`,
};

export const RATE_RECORD: RecordKind = {
  name: 'rate limit record',
  shape: shape.object({ starts: shape.listOf(shape.pair(shape.number, shape.count)) }),
  advice: () => 'It is replaced, and the limit counts from now, so this period may have up to twice its starts.',
};

export const SOURCE_RECORD: RecordKind = {
  name: 'source record',
  shape: shape.object({
    copyCreated: shape.text,
    originCreated: shape.text,
    consumer: shape.optional(shape.object({ durable_name: shape.text })),
    settledUpTo: shape.optional(shape.count),
  }),
  advice: () =>
    'An instance that declares the stream writes it again. If the sourcing consumer is lost too, check the copy for missing or repeated messages.',
};
