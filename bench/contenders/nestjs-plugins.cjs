const { jetstreamManager } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { EventPattern } = require('@nestjs/microservices');
const { allAcked, meter } = require('../support/meter.cjs');
const { controllerWith, listen, moduleOf } = require('../support/nest.cjs');
const { NatsJetStreamServer } = require('../peers');

async function main({ url, count }) {
  const nc = await connect({ servers: url });
  const jsm = await jetstreamManager(nc);
  const { tick, result } = meter(count, () => allAcked(jsm, 'BENCH'));
  const strategy = new NatsJetStreamServer({
    connectionOptions: { servers: url, name: 'bench', noAsyncTraces: true },
    consumerOptions: {
      durable: 'plugins',
      deliverGroup: 'bench',
      deliverTo: 'inbox',
      manualAck: true,
      maxAckPending: 20_000,
    },
  });
  const controller = controllerWith(EventPattern('bench.>'), async (_order, ctx) => {
    tick();
    ctx.message.ack();
  });
  const app = await listen(moduleOf([controller]), { strategy });
  process.send(await result);
  await app.close();
  await nc.close();
}

main(JSON.parse(process.argv[2]));
