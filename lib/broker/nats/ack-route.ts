import { finishesWithin, systemClock } from '../../util/clock.js';
import { type AckForms, isV2, prefixIn } from './ack-forms.js';

/** Settlements wait no longer than this for the test of a permission. */
const TEST_TIMEOUT = 1000;
const text = new TextDecoder();

/**
 * Chooses the subject on which one consumer's messages are settled. That is the subject that the server delivered,
 * unless the NATS user may publish only the other form.
 */
export class AckRoute {
  /** Set while the permission is being tested. Settlements wait for it, because they could be denied. */
  testing: Promise<void> | undefined;
  /** The form of the last delivery. It can change while the feed runs, when a server is upgraded or reconfigured. */
  private wasV2: boolean | undefined;
  private rewrite: { readonly from: Buffer; readonly to: Buffer } | undefined;

  constructor(private readonly forms: AckForms) {}

  /** A sentence to add to the report of a failed ack, if the other form may be the cause. */
  get advice(): string {
    if (!this.rewrite) return '';
    return ` They were sent in another form, because the NATS user may not publish to ${this.rewrite.from.toString()}>. If this lasts, grant that.`;
  }

  /** Takes note of a delivery's ack subject, and tests the permission if its form is new. */
  delivered(subject: Uint8Array): void {
    const isNowV2 = isV2(subject);
    if (isNowV2 === this.wasV2 || this.testing) return;
    this.wasV2 = isNowV2;
    const prefix = prefixIn(text.decode(subject));
    if (this.forms.isKnownAllowed(prefix)) return;
    const tested = this.forms.choose(prefix).then(
      (chosen = prefix) => {
        if (chosen !== prefix) this.rewrite = { from: Buffer.from(prefix), to: Buffer.from(chosen) };
      },
      // The test fails only if the connection is lost, which is reported elsewhere. The next delivery repeats it.
      () => (this.wasV2 = undefined),
    );
    this.testing = finishesWithin(systemClock, TEST_TIMEOUT, tested).then(() => (this.testing = undefined));
  }

  subjectFor(delivered: Uint8Array): Uint8Array {
    const { rewrite } = this;
    if (!rewrite?.from.equals(delivered.subarray(0, rewrite.from.length))) return delivered;
    return Buffer.concat([rewrite.to, delivered.subarray(rewrite.from.length)]);
  }
}
