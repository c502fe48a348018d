import type { NewStream } from '../../broker/broker.js';
import { toNanos } from '../../util/duration.js';

// Every name here is stored on users' servers, and described in docs/formats.md. The 1 is the format's version.

/** Returns the stream that holds each cron handler's schedule and its last tick, and nothing older. */
export function cronStream(service: string): NewStream {
  return {
    name: `njs1-cron-${service}`,
    subjects: [cronSubject(service, '>')],
    max_msgs_per_subject: 1,
    // No guarantee rests on this window. It is short because a cluster before 2.14 remembers the id of a message that
    // it refused, which holds that tick back until the window has passed.
    duplicate_window: toNanos(1000),
  };
}

export function cronSubject(service: string, rest: string): string {
  return `_NJS1.cron.${service}.${rest}`;
}

export function tickSubject(service: string, name: string): string {
  return cronSubject(service, `tick.${name}`);
}

export function scheduleSubject(service: string, name: string): string {
  return cronSubject(service, `schedule.${name}`);
}

export function cronConsumer(service: string, name: string): string {
  return `${service}-cron-${name}`;
}

/** The reverse of `cronConsumer`. */
export function cronNameOf(service: string, consumer: string): string {
  return consumer.slice(cronConsumer(service, '').length);
}
