import type { Codec } from '../../core/delivery/codec.js';

/** How a codec puts a payload into a message. */
export type CodecFormat =
  'json' | 'text' | 'bytes' | 'nestEnvelope' | 'cloudEventsBinary' | 'cloudEventsStructured' | 'custom';

/** The key is registered, because the command line and an ESM application load different copies of the package. */
const FORMAT = Symbol.for('nest-jetstream.codec-format');

/** Marks a built-in codec. The mark is not enumerable, so a user's changed copy does not have it. */
export function withFormat<Payload>(format: CodecFormat, codec: Codec<Payload>): Codec<Payload> {
  return Object.defineProperty(codec, FORMAT, { value: format });
}

export function formatOf(codec: Codec | undefined): CodecFormat {
  return codec ? ((codec as { [FORMAT]?: CodecFormat })[FORMAT] ?? 'custom') : 'json';
}
