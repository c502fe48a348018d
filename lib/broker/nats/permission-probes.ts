import type { NatsConnection } from '@nats-io/transport-node';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { headersFrom } from '../headers.js';

/** Tests one connection's permissions to publish, which the server reveals only by refusing a message. */
export class PermissionProbes {
  /** The subjects that are being tested, each with its pending answer and whether it was denied so far. */
  private readonly probes = new Map<string, { readonly answer: Promise<boolean>; isDenied: boolean }>();

  /**
   * Tests the permission by publishing a message that has no effect: it expects a stream name that cannot exist, it
   * names no consumer's sequence, and it is not a valid API request. Never test an API subject that accepts an empty
   * request, such as a purge, because the server would carry it out.
   */
  mayPublish(nats: NatsConnection, subject: string): Promise<boolean> {
    // Callers share one probe, because the server's refusal does not say which publish it refers to.
    if (!this.probes.has(subject)) {
      const answer = this.probe(nats, subject).finally(() => this.probes.delete(subject));
      this.probes.set(subject, { answer, isDenied: false });
    }
    return this.probes.get(subject)!.answer;
  }

  /** Takes note of a refusal. Returns true if that subject is being tested. */
  denied(subject: string): boolean {
    const probe = this.probes.get(subject);
    if (probe) probe.isDenied = true;
    return probe !== undefined;
  }

  private async probe(nats: NatsConnection, subject: string): Promise<boolean> {
    nats.publish(subject, '+WPI', { headers: headersFrom([['Nats-Expected-Stream', ['.']]]) });
    await nats.flush();
    // A refusal arrives before the flush's answer, but reaches `denied` a few promise ticks later.
    await nextTurn();
    return !this.probes.get(subject)!.isDenied;
  }
}
