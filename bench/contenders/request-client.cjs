require('reflect-metadata');
const { Module } = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const { ClientsModule, Transport } = require('@nestjs/microservices');
const { JetStreamClientProxy, JetStreamModule } = require('nest-jetstream');
const { lastValueFrom } = require('rxjs');

const { url, transport, count, inFlight, body } = JSON.parse(process.argv[2]);
const payload = JSON.parse(body);

class AppModule {}
Module({
  imports:
    transport === 'ours'
      ? [
          JetStreamModule.forRoot({ service: 'bench', connection: { servers: url } }),
          ClientsModule.register([{ name: 'CLIENT', customClass: JetStreamClientProxy }]),
        ]
      : [ClientsModule.register([{ name: 'CLIENT', transport: Transport.NATS, options: { servers: url } }])],
})(AppModule);

async function sendAll(client, total) {
  const latencies = [];
  let sent = 0;
  const sendInTurn = async () => {
    while (sent++ < total) {
      const start = performance.now();
      const reply = await lastValueFrom(client.send('rpc.echo', payload));
      if (reply.id !== payload.id) throw new Error('The reply is not the echo');
      latencies.push(performance.now() - start);
    }
  };
  await Promise.all(Array.from({ length: inFlight }, sendInTurn));
  return latencies;
}

async function main() {
  const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
  const client = app.get('CLIENT');
  await client.connect();
  // The first requests are a warm-up.
  await sendAll(client, count / 10);
  const start = performance.now();
  const latencies = await sendAll(client, count);
  const value = (count * 1000) / (performance.now() - start);
  latencies.sort((a, b) => a - b);
  await app.close();
  const result = { value, 'p50, ms': latencies[count >> 1], 'p99, ms': latencies[Math.floor(count * 0.99)] };
  process.send(result, () => process.disconnect());
}
void main();
