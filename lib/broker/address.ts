import * as check from '../util/check.js';

/** Which JetStream holds the service's streams, if it is not that of the server that the service connects to. */
export interface JetStreamAddress {
  /** The JetStream domain, such as that of the hub behind a leaf node. */
  domain?: string;
  /** The subject prefix under which another account's JetStream API is imported. */
  apiPrefix?: string;
}

/** @internal */
export const checkAddress = check.object({ domain: check.natsName, apiPrefix: check.anything });
