import { randomUUID } from 'node:crypto';
import type { ConsumerInfo } from '@nats-io/jetstream';
import { createInbox, type MsgImpl } from '@nats-io/transport-node';
import { finishesWithin, systemClock } from '../../util/clock.js';
import { toNanos } from '../../util/duration.js';
import { BrokerError, type MessageHead, type MessageQuery, type StoredMessage } from '../broker.js';
import { headersFrom } from '../headers.js';
import type { JetStreamApi } from './api.js';
import { isStatus, NatsMessage } from './message.js';

const DELIVERY_TIMEOUT = 5000;
const RECHECK_INTERVAL = 250;
/** The server deletes the consumer this long after the subscription has ended. */
const CONSUMER_LIFETIME = 1000;
/** The header in which the server sends the size of the payload that it left out. */
const PAYLOAD_SIZE = 'Nats-Msg-Size';
const EMPTY_HEADER_BLOCK = 'NATS/1.0\r\n\r\n'.length;

/** Returns the subject that creates a temporary consumer for a read. */
export function createSubject(stream: string, name = 'njs1-read'): string {
  return `$JS.API.CONSUMER.CREATE.${stream}.${name}`;
}

/** Reads a message through a temporary consumer, which sends its bytes as they are. Only for limits retention. */
export async function deliverWhole(
  api: JetStreamApi,
  stream: string,
  query: MessageQuery,
): Promise<StoredMessage | undefined> {
  const message = await deliverOne(api, stream, query, false);
  if (!message) return undefined;
  const { sequence, storedAt, subject, headers, data } = message;
  return { stream, sequence, storedAt, subject, headers, data };
}

/** Like `deliverWhole`, but the server leaves the payload out. */
export async function deliverHead(
  api: JetStreamApi,
  stream: string,
  query: MessageQuery,
): Promise<MessageHead | undefined> {
  const message = await deliverOne(api, stream, query, true);
  if (!message) return undefined;
  const { sequence, storedAt, subject, headerSize } = message;
  const payloadSize = message.headers.values(PAYLOAD_SIZE).at(-1)!;
  const headers = headersFrom([...message.headers].filter(([name]) => name !== PAYLOAD_SIZE));
  const block = headerSize - `${PAYLOAD_SIZE}: ${payloadSize}\r\n`.length;
  const size = Number(payloadSize) + (block > EMPTY_HEADER_BLOCK ? block : 0);
  return { stream, sequence, storedAt, subject, headers, size };
}

async function deliverOne(
  api: JetStreamApi,
  stream: string,
  query: MessageQuery,
  headersOnly: boolean,
): Promise<NatsMessage | undefined> {
  const name = `njs1-read-${randomUUID()}`;
  const inbox = createInbox(api.connection.inboxPrefix);
  const config = {
    name,
    ...startOf(query),
    // The server makes the same kind of consumer for a mirror. It runs on the stream's leader, so it is never stale,
    // and a cluster does not have to agree on it.
    direct: true,
    deliver_subject: inbox,
    // The message is never acked, so no second one follows it.
    ack_policy: 'explicit',
    max_ack_pending: 1,
    headers_only: headersOnly,
    mem_storage: true,
    inactive_threshold: toNanos(CONSUMER_LIFETIME),
  };
  return api.call(async (nats) => {
    let arrived: (result: NatsMessage | Error) => void;
    const delivery = new Promise<NatsMessage | Error>((resolve) => (arrived = resolve));
    const subscription = nats.subscribe(inbox, {
      callback: (error, msg) => {
        if (error) arrived(error);
        else if (!isStatus(msg as MsgImpl)) arrived(new NatsMessage(msg as MsgImpl, stream, 0));
      },
    });
    try {
      const body = JSON.stringify({ stream_name: stream, config });
      const deadline = systemClock.now() + DELIVERY_TIMEOUT;
      // The message can be removed before it is sent. The same request then shows that the consumer has nothing left.
      do {
        if (systemClock.now() > deadline) {
          throw new BrokerError('unavailable', `a message of ${stream} did not arrive in time`);
        }
        const info = await api.request<ConsumerInfo>(createSubject(stream, name), body);
        if (info.num_pending + info.num_ack_pending === 0) return undefined;
      } while (!(await finishesWithin(systemClock, RECHECK_INTERVAL, delivery)));
      const message = await delivery;
      if (message instanceof Error) throw message;
      message.detach();
      return answers(query, message) ? message : undefined;
    } finally {
      subscription.unsubscribe();
    }
  });
}

function startOf(query: MessageQuery): object {
  if ('last_by_subj' in query) return { deliver_policy: 'last', filter_subject: query.last_by_subj };
  const filter = 'next_by_subj' in query ? query.next_by_subj : undefined;
  return { deliver_policy: 'by_start_sequence', opt_start_seq: Math.max(query.seq, 1), filter_subject: filter };
}

/** A consumer passes over a missing message, and 2.10 moves a start that is past the stream's end back to that end. */
function answers(query: MessageQuery, { sequence }: NatsMessage): boolean {
  if ('last_by_subj' in query) return true;
  return 'next_by_subj' in query ? sequence >= query.seq : sequence === query.seq;
}
