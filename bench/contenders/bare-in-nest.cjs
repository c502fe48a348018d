// A minimal Nest transport: the bare client's loop, which calls the handler that Nest gives it.
const { jetstreamManager } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { BaseRpcContext, EventPattern, Server } = require('@nestjs/microservices');
const { isObservable, lastValueFrom } = require('rxjs');
const { consumeBare } = require('../support/bare.cjs');
const { allAcked, meter } = require('../support/meter.cjs');
const { controllerWith, listen, moduleOf, withEnhancers } = require('../support/nest.cjs');

async function main({ url, count, enhancers }) {
  const nc = await connect({ servers: url, noAsyncTraces: true });
  const jsm = await jetstreamManager(nc);
  const { tick, result } = meter(count, () => allAcked(jsm, 'BENCH'));

  class BareServer extends Server {
    async listen(listening) {
      const handler = this.getHandlerByPattern('bench.>');
      const call = (order, message) => handler(order, new BaseRpcContext([message.subject]));
      // With an interceptor, Nest returns an Observable, and the method runs only once that is subscribed to.
      const callToEnd = async (order, message) => {
        const result = await call(order, message);
        if (isObservable(result)) await lastValueFrom(result, { defaultValue: undefined });
      };
      this.messages = await consumeBare(nc, enhancers ? callToEnd : call);
      listening();
    }

    async close() {
      await this.messages.close();
    }
  }

  const controller = controllerWith(EventPattern('bench.>'), async () => tick());
  const AppModule = moduleOf([controller]);
  const app = await listen(enhancers ? withEnhancers(AppModule) : AppModule, { strategy: new BareServer() });
  process.send(await result);
  await app.close();
  await nc.close();
}

main(JSON.parse(process.argv[2]));
