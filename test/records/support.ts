import type { MsgRequest } from '@nats-io/jetstream';
import type { App } from '../support/app';
import type { Nats } from '../support/nats-server';
import { until } from '../support/wait';

export const JUNK = ['hello', 'null', '{}', '[]', '', 'null\n', '{}\n{}\n'];

/** The first stored message whose subject matches, once there is one. */
export async function stored({ jsm }: Nats, stream: string, filter: string, after = 0) {
  const query = { seq: after + 1, next_by_subj: filter } as MsgRequest;
  return (await until(() => jsm.streams.getMessage(stream, query)))!;
}

/** Puts other bytes in the place of the first message whose subject matches, and returns their sequence. */
export async function corrupt(nats: Nats, stream: string, filter: string, bytes: string | Uint8Array, after = 0) {
  const { subject, seq } = await stored(nats, stream, filter, after);
  if (!stream.startsWith('KV_')) await nats.jsm.streams.deleteMessage(stream, seq);
  return (await nats.js.publish(subject, bytes)).seq;
}

/** Waits for the report that names that record, and returns its text. */
export async function named({ errors }: Pick<App, 'errors'>, stream: string, sequence: number) {
  const place = `at sequence ${sequence} of the stream ${stream} is corrupt`;
  return (await until(() => errors.find(({ message }) => message.includes(place))))!.message;
}

export const idToDiscard = (report: string) => /dlq discard (\S+?)`/.exec(report)![1]!;
