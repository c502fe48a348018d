const { randomUUID } = require('node:crypto');
const { jetstream } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { JetStreamPublisher } = require('nest-jetstream');
const { consumeBare } = require('./bare.cjs');
const { listen, moduleOf, moduleWith } = require('./nest.cjs');

const SUBJECT = 'bench.orders';
/** The bare client keeps as many publishes in flight as `publishMany` does. */
const IN_FLIGHT = 512;

/** Each function returns a publisher. If `handle` is given, it also consumes the messages and calls `handle` for each. */
module.exports = {
  async bare({ url, withIds }, handle) {
    const nc = await connect({ servers: url, noAsyncTraces: true });
    const js = jetstream(nc);
    const messages = handle && (await consumeBare(nc, handle));
    const publish = (data) => js.publish(SUBJECT, JSON.stringify(data), withIds ? { msgID: randomUUID() } : {});
    return {
      publish,
      publishMany(payloads) {
        const rest = payloads.values();
        const publishRest = async () => {
          for (const data of rest) await publish(data);
        };
        return Promise.all(Array.from({ length: IN_FLIGHT }, publishRest));
      },
      async close() {
        await messages?.close();
        await nc.close();
      },
    };
  },

  async ours({ url, contract }, handle) {
    const Contract = contract && require('./contracts.cjs')[contract];
    const subject = () => (Contract ? Contract.subject({ kind: 'orders' }) : SUBJECT);
    const options = { connection: { servers: url } };
    const app = await listen(handle ? moduleWith(options, 'bench.>', {}, handle) : moduleOf([], options));
    const publisher = app.get(JetStreamPublisher);
    return {
      publish: (data) => publisher.publish(subject(), data),
      publishMany: (payloads) => publisher.publishMany(payloads.map((data) => ({ subject: subject(), data }))),
      close: () => app.close(),
    };
  },
};
