// A server answers before it has written a consumer's state, and its graceful shutdown does not wait for a write that has
// begun. 2.10 truncates the file first, so the consumer then loses all of its state. A test that needs the state after a
// restart waits for the file.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Nats } from './nats-server';
import { until } from './wait';

const HEADER_BYTES = 2;

/** Returns the state in a consumer's file, or `undefined` while the file is missing or empty. */
export function stateOnDisk({ folder }: { folder: string }, stream: string, consumer: string) {
  const file = join(folder, 'jetstream/$G/streams', stream, 'obs', consumer, 'o.dat');
  const numbers = existsSync(file) ? varints(readFileSync(file).subarray(HEADER_BYTES)) : [];
  if (numbers.length === 0) return undefined;
  // The file starts with the ack floor and the last delivery. Each unsettled message has two sequences and an age.
  const [, , deliveries, , unsettled, , , , age = 0] = numbers;
  // The age is zigzag-encoded, so an odd number is negative: a nak has put the message's time in the future.
  return { deliveries, unsettled, isDelayed: unsettled === 1 && age % 2 === 1 };
}

/** Waits until the files of the stream's consumers hold every delivery and ack. */
export function untilOnDisk({ server, jsm }: Nats, stream: string) {
  return until(async () =>
    (await jsm.consumers.list(stream).next()).every(({ name, delivered, num_ack_pending }) => {
      const { deliveries = 0, unsettled = 0 } = stateOnDisk(server, stream, name) ?? {};
      return deliveries === delivered.consumer_seq && unsettled === num_ack_pending;
    }),
  );
}

function varints(bytes: Uint8Array): number[] {
  const numbers: number[] = [];
  let value = 0;
  let weight = 1;
  for (const byte of bytes) {
    value += (byte & 0x7f) * weight;
    weight *= 0x80;
    if (byte & 0x80) continue;
    numbers.push(value);
    value = 0;
    weight = 1;
  }
  return numbers;
}
