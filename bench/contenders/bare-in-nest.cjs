// A minimal Nest transport: the bare client's loop, which calls the handler that Nest gives it.
const { jetstreamManager } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { BaseRpcContext, EventPattern, Server } = require('@nestjs/microservices');
const { consumeBare } = require('../support/bare.cjs');
const { allAcked, meter } = require('../support/meter.cjs');
const { controllerWith, listen, moduleOf } = require('../support/nest.cjs');

async function main({ url, count }) {
  const nc = await connect({ servers: url, noAsyncTraces: true });
  const jsm = await jetstreamManager(nc);
  const { tick, result } = meter(count, () => allAcked(jsm, 'BENCH'));

  class BareServer extends Server {
    async listen(listening) {
      const handler = this.getHandlerByPattern('bench.>');
      const handle = (order, message) => handler(order, new BaseRpcContext([message.subject]));
      this.messages = await consumeBare(nc, handle);
      listening();
    }

    async close() {
      await this.messages.close();
    }
  }

  const controller = controllerWith(EventPattern('bench.>'), async () => tick());
  const app = await listen(moduleOf([controller]), { strategy: new BareServer() });
  process.send(await result);
  await app.close();
  await nc.close();
}

main(JSON.parse(process.argv[2]));
