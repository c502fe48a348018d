import { createHash } from 'node:crypto';

// v1: $JS.ACK.<stream>.<consumer>.<five numbers>
// v2: $JS.ACK.<domain>.<account hash>.<stream>.<consumer>.<five numbers>
const ACK = '$JS.ACK.';
const V1_DOTS = 8;
const DOT = 0x2e;
/** From this version, a consumer accepts acks in both forms, whichever form it delivers. */
const BOTH_FORMS_SINCE = '2.14';
const BASE_62 = '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz';

/** What `AckForms` needs to know about the JetStream that holds the consumers. */
export interface AckTarget {
  readonly connection: { readonly serverVersion: string; readonly account: string | undefined };
  readonly domain: string | undefined;
  /** True if the JetStream may be on another server than the connected one, whose version then says nothing. */
  readonly isRemote: boolean;
}

export function isAckSubject(subject: string): boolean {
  return subject.startsWith(ACK);
}

/** Returns true if the ack subject has the v2 form. It reads bytes, because it runs for each message. */
export function isV2(subject: Uint8Array): boolean {
  let dots = 0;
  for (let at = 0; at < subject.length; at++) if (subject[at] === DOT) dots++;
  return dots > V1_DOTS;
}

/** Finds out which of the two forms of ack subject the NATS user may publish. */
export class AckForms {
  /** The prefixes that were found to be allowed, so that a feed need not repeat a test of start-up. */
  private readonly allowed = new Set<string>();

  constructor(
    private readonly target: AckTarget,
    private readonly mayPublish: (subject: string) => Promise<boolean>,
  ) {}

  /** Returns true if the user may ack in either form, given a subject in the v1 form. */
  async mayAck(subject: string): Promise<boolean> {
    return (await this.choose(prefixIn(subject))) !== undefined;
  }

  isKnownAllowed(prefix: string): boolean {
    return this.allowed.has(prefix);
  }

  /** Returns that prefix if the user may publish it, or else the other form's, or else `undefined`. */
  async choose(prefix: string): Promise<string | undefined> {
    if (await this.test(prefix)) return prefix;
    const other = this.otherForm(prefix);
    return other !== undefined && (await this.test(other)) ? other : undefined;
  }

  private async test(prefix: string): Promise<boolean> {
    const isAllowed = await this.mayPublish(`${prefix}0.0.0.0.0`);
    if (isAllowed) this.allowed.add(prefix);
    return isAllowed;
  }

  private otherForm(prefix: string): string | undefined {
    const names = prefix.slice(ACK.length).split('.');
    if (names.length > 3) return ACK + names.slice(2).join('.');
    const { connection, domain = '_', isRemote } = this.target;
    if (!isRemote && connection.serverVersion.localeCompare(BOTH_FORMS_SINCE, 'en', { numeric: true }) < 0) return;
    // The hash is that of the connection's account. If another account holds the streams, it is only good for a test
    // of a permission with wildcards.
    return `${ACK}${domain}.${accountHash(connection.account)}.${names.join('.')}`;
  }
}

/** Returns an ack subject up to and including the dot after the consumer's name. */
export function prefixIn(subject: string): string {
  const tokens = subject.split('.');
  return `${tokens.slice(0, tokens.length > V1_DOTS + 1 ? 6 : 4).join('.')}.`;
}

/** Returns the eight characters that stand for an account in a v2 subject. */
function accountHash(account = ''): string {
  const digest = createHash('sha256').update(account).digest();
  return Array.from(digest.subarray(0, 8), (byte) => BASE_62[byte % BASE_62.length]).join('');
}
