import type { RecordKind } from '../../broker/key-value.js';
import * as shape from '../../util/shape.js';
import { DESCRIPTION_SHAPE } from './handler-description.js';

/** Returns the advice for a corrupt record of a kind that every start-up writes. */
export const rewrittenAtStart = (remove: string): string =>
  `An instance that wrote it restores it, and so does a restart of the service. If it is still reported then, remove it with ${remove}.`;

export const CONSUMER_RECORD: RecordKind = {
  name: 'consumer record',
  shape: shape.object({
    consumer: shape.text,
    stream: shape.text,
    kind: shape.text,
    handler: shape.optional(DESCRIPTION_SHAPE),
  }),
  isRemembered: true,
  advice: (remove) => `Operators' tools do not know its handler. ${rewrittenAtStart(remove)}`,
};

export const EPOCH_RECORD: RecordKind = {
  name: 'epoch record',
  shape: shape.object({ epoch: shape.count }),
  isRemembered: true,
  advice: (remove) =>
    'An instance that has read it before restores it. Others use the first epoch, so if the consumer was ever reset ' +
    `with \`reprocess\`, finished work may run again and a replay may be skipped: repeat that reset. If not, remove it with ${remove}.`,
};
