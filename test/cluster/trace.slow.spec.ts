import { startJobs, statesOf, traceAll, traced } from '../operations/trace-support';
import { startCluster, startNats } from '../support/nats-server';
import { until } from '../support/wait';

const commands = ['ok1', 'fail1', 'ok2', 'die', 'fail2', 'ok3'];
const states = ['settled', 'retrying', 'settled', 'dead-letter', 'retrying', 'settled'];
const expected = commands.map((command, index) => `jobs.${command} ${states[index]}`);

type App = Awaited<ReturnType<typeof startJobs>>;

/** Traces in a loop from before the fault until there is an answer after it. A trace may fail, but must not be wrong. */
async function traceThrough({ admin }: App, fault: () => Promise<unknown>) {
  let isOver = false;
  const answers = new Set<string>();
  const isAnswered = async () => {
    const wasOver = isOver;
    const messages = await traceAll(admin, 'jobs.*').catch(() => undefined);
    if (messages) answers.add(String(statesOf(messages)));
    return wasOver && messages;
  };
  await Promise.all([until(isAnswered, 60_000), fault().then(() => (isOver = true))]);
  expect([...answers]).toEqual([String(expected)]);
}

async function startIncident(...args: Parameters<typeof startJobs>) {
  const app = await startJobs(...args);
  await app.publish(...commands);
  await traced(app.admin, 'jobs.*', expected);
  return app;
}

it('a trace is right, or fails, while the servers of a cluster are lost and return', async () => {
  const nats = await startCluster();
  const app = await startIncident({}, { num_replicas: 3 }, nats);
  await traceThrough(app, () => nats.nc.request('$JS.API.CONSUMER.LEADER.STEPDOWN.JOBS.run'));
  for (const server of nats.servers.slice(1)) {
    await traceThrough(app, () => server.stop('SIGKILL'));
    await traceThrough(app, () => server.start());
  }
}, 240_000);

it('a trace is right, or fails, while its server restarts', async () => {
  const app = await startIncident({}, {}, await startNats('# A server of its own'));
  const { server, jsm } = app.nats;
  await traceThrough(app, async () => {
    await server.stop();
    await expect(app.admin.trace('jobs.*')).rejects.toThrow();
    await server.start();
  });

  // On an older server, this change and another restart move the consumer's creation time forward.
  await until(() => jsm.consumers.update('JOBS', 'run', { description: 'changed' }).catch(() => false));
  await server.stop();
  await server.start();
  const [first] = await until(() => traceAll(app.admin, 'jobs.fail1').catch(() => undefined));
  expect(['retrying', 'unknown']).toContain(first!.handlers[0]!.state);
}, 120_000);
