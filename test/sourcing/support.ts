import { JetStreamAdmin, type JetStreamStreamOptions } from 'nest-jetstream';
import type { Filter } from '../../fixtures/tcp-proxy.cjs';
import { freePort, type Nats, startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { until } from '../support/wait';

export type Source = NonNullable<JetStreamStreamOptions['mirror']>;
export type Retention = 'limits' | 'interest' | 'workqueue';

/** What an operator can do with sources. */
export function operate({ app }: { app: { get(token: any): any } }) {
  const admin: JetStreamAdmin = app.get(JetStreamAdmin);
  return {
    sources: async () => (await admin.status()).sources,
    pause: admin.pause.bind(admin),
    resume: admin.resume.bind(admin),
  };
}

export async function problems(app: Parameters<typeof operate>[0]) {
  return (await operate(app).sources()).flatMap((source) => source.problems);
}

export const jobs = (retention: Retention) => ({ name: 'JOBS', subjects: ['jobs.>'], retention });

/** The stream JOBS, and COPY, which sources it. */
export const copying = (retention: Retention, source: Partial<Source> = {}) => ({
  streams: [jobs(retention), { name: 'COPY', sources: [{ name: 'JOBS', ...source }] }],
});

/** Spares a test the twenty seconds for which a server listens for a consumer that is gone. */
export async function restart({ server, jsm }: Nats) {
  await server.stop();
  await server.start();
  await until(() => jsm.getAccountInfo().catch(() => false));
}

export async function send({ js }: Nats, subject: string, payloads: unknown[]) {
  await Promise.all(payloads.map((payload) => js.publish(subject, JSON.stringify(payload))));
}

export const count = async ({ jsm }: Nats, stream: string) => (await jsm.streams.info(stream)).state.messages;

/** The stream's payloads, once it has at least that many. */
export async function contents(nats: Nats, stream: string, atLeast: number) {
  await until(async () => (await count(nats, stream)) >= atLeast, 40_000);
  const consumer = await nats.js.consumers.get(stream);
  const payloads: unknown[] = [];
  for await (const message of await consumer.fetch({ max_messages: await count(nats, stream) })) {
    payloads.push(message.json());
  }
  return payloads;
}

/** A hub, and a leaf node in the domain `edge` whose link to it can be cut. */
export async function startHubAndLeaf({ linked = true } = {}) {
  const hubPort = await freePort();
  const hub = await startNats(
    `server_name: hub\njetstream { domain: hub }\nleafnodes { listen: "127.0.0.1:${hubPort}", no_advertise: true }`,
  );
  let isUp = linked;
  const whileUp: Filter = (chunk, pass) => {
    if (isUp) pass(chunk);
  };
  const relay = await startTcpProxy({ port: hubPort }, () => ({ up: whileUp, down: whileUp }));
  relay.refusesConnections = !linked;
  const leaf = await startNats(
    `server_name: edge\njetstream { domain: edge }\nleafnodes { reconnect: 1, remotes: [{ url: "nats://127.0.0.1:${relay.port}" }] }`,
  );
  const link = {
    /** Drops what is on its way, and closes nothing. */
    silence() {
      isUp = false;
      relay.refusesConnections = false;
    },
    cut() {
      isUp = false;
      relay.refusesConnections = true;
      relay.cut();
    },
    async restore() {
      isUp = true;
      relay.refusesConnections = false;
      await until(() => hub.nc.request('$JS.edge.API.INFO', '', { timeout: 500 }).catch(() => false));
    },
  };
  if (linked) await link.restore();
  return { hub, leaf, link };
}
