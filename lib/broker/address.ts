import * as check from '../util/check.js';

/** Which JetStream holds the service's streams, if it is not that of the server that the service connects to. */
export interface JetStreamAddress {
  /** The JetStream domain, such as that of the hub behind a leaf node. */
  domain?: string;
  /** The subject prefix under which another account's JetStream API is imported. */
  apiPrefix?: string;
}

/** @internal The prefix of the API subjects that all code above the broker uses. */
export const LOCAL_API = '$JS.API';

const DOMAIN_PREFIX = /^\$JS\.([^.]+)\.API\.?$/;
const ACK = '$JS.ACK.';

/** @internal */
export const checkDomain: check.Check = (value, path) => {
  const meant = typeof value === 'string' ? DOMAIN_PREFIX.exec(value)?.[1] : undefined;
  return (meant ? check.is(`only the domain's name, '${meant}'`, () => false) : check.natsName)(value, path);
};

/** @internal A trailing dot is accepted, as it is by the NATS clients. */
export const checkApiPrefix: check.Check = check.is(
  "a subject without wildcards or whitespace, such as 'JS.shared.API'",
  (value) => typeof value === 'string' && /^([^\s\p{Cc}.*>]+\.)+$/u.test(value.replace(/\.?$/, '.')),
);

const checkFields = check.object({ domain: checkDomain, apiPrefix: checkApiPrefix });

/** @internal */
export const checkAddress: check.Check = (value, path) =>
  check.isObject(value) && value.domain !== undefined && value.apiPrefix !== undefined
    ? [`\`${path}\` takes either \`domain\` or \`apiPrefix\`, but it has both.`]
    : checkFields(value, path);

/** @internal Returns the prefix under which that JetStream's API answers. */
export function prefixOf({ domain, apiPrefix = LOCAL_API }: JetStreamAddress = {}): string {
  return domain ? `$JS.${domain}.API` : apiPrefix.replace(/\.$/, '');
}

/** @internal Returns the domain that an API prefix names, if it names one. */
export function domainIn(prefix: string): string | undefined {
  return DOMAIN_PREFIX.exec(prefix)?.[1];
}

/**
 * @internal Returns the subject on which a logical subject reaches the JetStream behind that prefix. Key-value writes
 * take the prefix too, because `$KV.>` does not cross a leaf link.
 */
export function translate(subject: string, prefix: string): string {
  if (prefix === LOCAL_API) return subject;
  if (subject.startsWith('$KV.')) return `${prefix}.${subject}`;
  return subject.startsWith('$JS.API.') ? prefix + subject.slice(LOCAL_API.length) : subject;
}

/**
 * @internal Returns the publish permissions that cover one logical subject or wildcard on any server.
 *
 * A server removes its own domain from a subject before it checks the permission. So with a domain, the first form
 * applies behind a leaf node, and the second on the domain's own servers. An ack has a v1 form and a v2 form.
 */
export function grantsFor(subject: string, address: JetStreamAddress | undefined): string[] {
  if (subject.startsWith(ACK)) {
    return subject === `${ACK}>` ? [subject] : [subject, `${ACK}*.*.${subject.slice(ACK.length)}`];
  }
  const prefix = prefixOf(address);
  const sent = translate(subject, prefix);
  return sent !== subject && domainIn(prefix) ? [sent, subject] : [sent];
}
