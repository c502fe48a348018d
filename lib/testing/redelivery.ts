import { BROADCAST_METADATA, LAYOUT_METADATA } from '../core/topology/names.js';
import { originSequence } from '../features/ordering/copy/sourced-message.js';
import { layoutOf } from '../features/ordering/layout.js';
import type { HarnessServer } from './harness-server.js';
import type { MemoryConsumer } from './memory/memory-consumer.js';
import type { MemoryMessage, MemoryStream } from './memory/memory-stream.js';
import { isSamePosition, type Position } from './stand-ins.js';

/** Redelivers a message to its running handlers, or only to those of one consumer. Returns false if there are none. */
export function redeliver(server: HarnessServer, position: Position, only: string | undefined): boolean {
  const pair = server.standIns.pairAt(position);
  // These are searched before the stream, because a work queue removes a message when it is acked.
  const kept = pair.length > 0 ? pair : server.log.filter((each) => isSamePosition(each, position));
  let isFound = false;
  for (const consumer of server.consumers) {
    if (!server.dispatcher.isRead(consumer)) continue;
    const { name, origin } = asSeenByHandler(consumer);
    if ((only ?? name) !== name) continue;
    const known = kept.find(({ stream }) => stream === origin);
    if (!known && origin !== position.stream) continue;
    const { sequence } = known ?? position;
    const message = isPartitioned(consumer.stream)
      ? copyIn(consumer.stream, sequence)
      : (known ?? consumer.stream.get(sequence));
    if (!message || !consumer.matches(message.subject)) continue;
    consumer.redeliver(message);
    isFound = true;
  }
  return isFound;
}

/** Returns true if the stream is an ordered handler's copy of another. */
export function isPartitioned({ config }: MemoryStream): boolean {
  return config.metadata?.[LAYOUT_METADATA] !== undefined;
}

/** Returns the names of the consumer and its stream in the handler's context. A partition has its handler's. */
function asSeenByHandler({ stream, config, name }: MemoryConsumer): { name: string; origin: string } {
  if (!isPartitioned(stream))
    return { name: config.metadata?.[BROADCAST_METADATA] ?? name, origin: stream.config.name };
  const { consumer, origin } = layoutOf(stream.config);
  return { name: consumer, origin };
}

function copyIn(partitions: MemoryStream, sequence: number): MemoryMessage | undefined {
  return partitions.all().find(({ headers }) => originSequence(headers) === sequence);
}
