import { connect } from '@nats-io/transport-node';
import { NatsCluster } from '../../fixtures/nats-cluster.cjs';

/** Starts three servers, and calls `use` with the address of the first and a connection to it. */
export async function withCluster(use) {
  const cluster = new NatsCluster({ advertise: false });
  try {
    const [{ url }] = (await cluster.start()).servers;
    const nc = await connect({ servers: url, noAsyncTraces: true });
    try {
      return await use({ url, nc });
    } finally {
      await nc.close();
    }
  } finally {
    await cluster.remove();
  }
}
