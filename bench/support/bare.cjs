const { jetstream, jetstreamManager } = require('@nats-io/jetstream');

/** Consumes BENCH with nats.js: each message is parsed, handled, and acked without confirmation. */
exports.consumeBare = async function consumeBare(nc, handle, { maxAckPending = 20_000 } = {}) {
  const jsm = await jetstreamManager(nc);
  await jsm.consumers.add('BENCH', {
    durable_name: 'bare',
    ack_policy: 'explicit',
    filter_subject: 'bench.>',
    max_ack_pending: maxAckPending,
  });
  const consumer = await jetstream(nc).consumers.get('BENCH', 'bare');
  return consumer.consume({
    max_messages: 2000,
    callback: async (message) => {
      await handle(message.json(), message);
      message.ack();
    },
  });
};
