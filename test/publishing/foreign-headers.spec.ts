import { connect } from 'node:net';
import { NatsRecordBuilder } from '@nestjs/microservices';
import { JetStreamClientProxy, type JetStreamContext } from 'nest-jetstream';
import { firstValueFrom } from 'rxjs';
import { startSqlApp, STREAMS } from '../sql/support';
import { type App, handler, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { type Nats, startNats } from '../support/nats-server';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { until } from '../support/wait';

const FOREIGN = [
  ['two words', 'x'],
  ['Größe', 'Tromsø 東京'],
  ['Folded', 'a\nb\rc'],
  ['Nul\0', 'a\0b'],
  ['', 'nameless'],
  ['Empty', ''],
];

/** Writes the frame itself, as the NATS client refuses these headers and other clients do not. */
function sendForeign({ server }: Nats) {
  const socket = connect(server.port, '127.0.0.1').resume();
  onCleanup(() => socket.destroy());
  const head = `NATS/1.0\r\n${FOREIGN.map(([name, value]) => `${name}: ${value}\r\n`).join('')}Nats-Msg-Id: old\r\n\r\n`;
  const size = Buffer.byteLength(head);
  socket.write(`CONNECT {"verbose":false,"headers":true}\r\nHPUB jobs.a ${size} ${size + 1}\r\n${head}1\r\n`);
}

function listeners() {
  const received: Record<string, JetStreamContext> = {};
  const controllers = ['jobs', 'out'].map((name) => handler(`${name}.a`, {}, (_, ctx) => void (received[name] = ctx)));
  async function expectPassedOn(nats: Nats, passOn: (headers: JetStreamContext['headers']) => Promise<unknown>) {
    sendForeign(nats);
    await passOn((await until(() => received.jobs))!.headers);

    const { headers, id } = (await until(() => received.out))!;
    expect(FOREIGN.map(([name]) => [name, ...headers.values(name!)])).toEqual(FOREIGN);
    expect(id).not.toBe('old');
  }
  return { controllers, expectPassedOn };
}

describe('headers that only other clients can send', () => {
  const ways: Record<string, (app: App, headers: JetStreamContext['headers']) => Promise<unknown>> = {
    publish: ({ publisher }, headers) => publisher.publish('out.a', 1, { headers }),
    publishMany: ({ publisher }, headers) => publisher.publishMany([{ subject: 'out.a', data: 1, headers }]),
    'the client proxy': ({ app }, headers) =>
      firstValueFrom(app.get(JetStreamClientProxy).emit('out.a', new NatsRecordBuilder(1).setHeaders(headers).build())),
  };

  it.each(Object.keys(ways))('are passed on unchanged by %s', async (way) => {
    const [nats, { controllers, expectPassedOn }] = [await startNats(), listeners()];
    const app = await startApp(nats, { controllers, streams: STREAMS });

    await expectPassedOn(nats, (headers) => ways[way]!(app, headers));
  });

  describeOnPostgres('with SQL', () => {
    it('are passed on unchanged by the outbox', async () => {
      const [nats, { controllers, expectPassedOn }] = [await startNats(), listeners()];
      const { outbox, pool } = await startSqlApp(nats, await startDatabase(), { controllers });

      await expectPassedOn(nats, async (headers) => {
        const client = await pool.connect();
        await client.query('begin');
        await outbox
          .publish(client, 'out.a', 1, { headers })
          .finally(() => client.query('commit').then(() => client.release()));
      });
    });
  });
});
