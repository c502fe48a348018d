import { NodeTransport } from '@nats-io/transport-node/lib/node_transport.js';

let isPatched = false;

/**
 * Makes the NATS client close the socket of a server that has not sent its INFO. The client leaves that socket open
 * when it gives up, so each try would leak one, and keep the process running. It offers no handle on a failed try, so
 * its class is changed.
 */
export function closeUnansweredSockets(): void {
  if (isPatched) return;
  isPatched = true;
  // eslint-disable-next-line @typescript-eslint/unbound-method -- It is called with its instance below.
  const { close } = NodeTransport.prototype;
  NodeTransport.prototype.close = function (this: NodeTransport, error) {
    if (!this.connected) this.discard();
    return close.call(this, error);
  };
}
