import { type DeliveryInterceptor, JetStreamAdminError, NonRetryableError } from 'nest-jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { range, sorted, until } from '../support/wait';
import { corrupt, idToDiscard, JUNK, named, stored } from './support';

const consumer = 'run';
const [DEAD, REDRIVE] = ['njs1-dead-shop', 'njs1-redrive-shop'];
const LETTERS = '_NJS1.dead.shop.letter.run';
const SMALL = 'max_payload: 4096';
const large = (n: number) => ({ n, padding: 'x'.repeat(4000) });

async function start(config = '') {
  const nats = await startNats(config);
  const state = { isBroken: true, done: [] as number[] };
  const controller = handler('jobs.>', { durable: consumer, concurrency: 1 }, ({ n }) => {
    if (state.isBroken) throw new NonRetryableError('broken');
    state.done.push(n);
  });
  return { nats, state, controller, ...(await startApp(nats, { controllers: [controller] })) };
}

describe('a corrupt dead letter', () => {
  async function amongOthers() {
    const app = await start();
    await publishAll(app.nats, 'jobs.a', [{ n: 1 }]);
    await deadLetters(app, 1);
    const junk: number[] = [];
    for (const bytes of JUNK) junk.push((await app.nats.js.publish(`${LETTERS}.junk`, bytes)).seq);
    await publishAll(app.nats, 'jobs.a', [{ n: 2 }]);
    await allSettled(app.nats);
    junk.push((await app.nats.js.publish(`${LETTERS}.last`, 'hello')).seq);
    return { ...app, junk };
  }

  it('is named, while the others are listed and redriven', async () => {
    const app = await amongOthers();

    expect((await app.admin.listDeadLetters()).map(({ sequence }) => sequence)).toEqual([1, 2]);
    expect(await app.admin.listDeadLetters({ subject: 'jobs.*', reason: 'non-retryable' })).toHaveLength(2);
    for (const sequence of app.junk) expect(await named(app, DEAD, sequence)).toContain('dlq discard');

    app.state.isBroken = false;
    expect(await app.admin.redrive({ consumer })).toEqual({ redriven: 2, missing: [] });
    await until(() => app.state.done.length === 2);
    expect((await app.admin.status()).deadLetters).toBe(app.junk.length);
  });

  it('is discarded by its id or with all, but not by a filter that it cannot be tested against', async () => {
    const app = await amongOthers();
    const { admin, junk } = app;
    await admin.listDeadLetters();
    const id = idToDiscard(await named(app, DEAD, junk[0]!));

    const refusal = await admin.getDeadLetter(id).catch((error: unknown) => error);
    expect(refusal).toBeInstanceOf(JetStreamAdminError);
    expect(refusal).toMatchObject({ code: 'corrupt' });
    expect(await admin.discard({ ids: [id] })).toEqual({ discarded: 1, missing: [] });
    expect(await admin.discard({ consumer, subject: '>', all: true })).toMatchObject({ discarded: 2 });
    expect(await admin.discard({ consumer, all: true })).toMatchObject({ discarded: junk.length - 1 });
    expect((await admin.status()).deadLetters).toBe(0);
  });

  it('is named by the command line, with a command that removes it', async () => {
    const { nats, junk, admin } = await amongOthers();
    const cli = cliFor(nats);

    const { code, stdout, stderr } = await cli.run('dlq list --json');
    expect(code).toBe(0);
    expect(JSON.parse(stdout).letters).toHaveLength(2);
    expect(stderr).toContain(`at sequence ${junk[0]} of the stream ${DEAD} is corrupt`);

    expect(await cli.json(`dlq discard ${idToDiscard(stderr)} --yes`)).toMatchObject({ discarded: 1 });
    expect((await admin.status()).deadLetters).toBe(junk.length + 1);
  });

  it.each(['missing', 'first', 'last'])('is named and can be discarded when its %s part is at fault', async (part) => {
    const app = await start(SMALL);
    const { nats, admin } = app;
    await publishAll(nats, 'jobs.a', [large(1), large(2)]);
    const [broken, intact] = await deadLetters(app, 2);
    const { subject } = await stored(nats, DEAD, `${LETTERS}.*`);
    const filter = `_NJS1.dead.shop.part.${subject.split('.').at(-1)}.*.${part === 'first' ? 0 : 1}`;
    if (part === 'missing') await nats.jsm.streams.deleteMessage(DEAD, (await stored(nats, DEAD, filter)).seq);
    else await corrupt(nats, DEAD, filter, 'hello');

    expect(await admin.listDeadLetters()).toEqual([intact]);
    expect(idToDiscard(await named(app, DEAD, parseInt(broken!.id)))).toBe(broken!.id);
    app.state.isBroken = false;
    expect(await admin.redrive({ consumer })).toMatchObject({ redriven: 1 });
    expect(await admin.discard({ ids: [broken!.id] })).toMatchObject({ discarded: 1 });
    await until(() => app.state.done.length === 1);
    expect(app.state.done).toEqual([2]);
    expect((await admin.status()).deadLetters).toBe(0);
  });

  it('does not pass for the letter of a message that fails again', async () => {
    const { nats, app, controller, ...first } = await start();
    await publishAll(nats, 'jobs.a', [{ n: 1 }]);
    await deadLetters(first, 1);
    await app.close();
    await corrupt(nats, DEAD, `${LETTERS}.*`, 'hello');
    await nats.jsm.consumers.delete('JOBS', consumer);

    const second = await startApp(nats, { controllers: [controller] });
    await allSettled(nats);

    expect(await second.admin.listDeadLetters()).toMatchObject([{ sequence: 1, subject: 'jobs.a' }]);
  });
});

describe('a corrupt redriven letter', () => {
  it('is named and kept among the dead letters, while the others run', async () => {
    const { nats, app, state, controller, ...first } = await start(SMALL);
    await publishAll(nats, 'jobs.a', [large(1), { n: 2 }, { n: 3 }]);
    await deadLetters(first, 3);
    await app.close();
    await (await startApp(nats)).admin.redrive({ consumer });
    await nats.jsm.streams.deleteMessage(REDRIVE, (await stored(nats, REDRIVE, '_NJS1.redrive.shop.part.>')).seq);
    const junk: number[] = [];
    for (const bytes of JUNK) junk.push((await nats.js.publish('_NJS1.redrive.shop.letter.run.junk', bytes)).seq);

    state.isBroken = false;
    const second = await startApp(nats, { controllers: [controller] });
    await allSettled(nats, REDRIVE);

    expect(sorted(state.done)).toEqual([2, 3]);
    const [, keptAt] = /kept at sequence (\d+)/.exec(await named(second, REDRIVE, junk[0]!))!;
    expect((await nats.jsm.streams.getMessage(DEAD, { seq: Number(keptAt) }))!.string()).toBe(JUNK[0]);
    expect(await second.admin.discard({ consumer, all: true })).toMatchObject({ discarded: JUNK.length + 1 });
  });
});

describe('an intact dead letter', () => {
  it.each([404, { kind: 'fraud' }])(
    'is listed and redriven when an interceptor gave it the reason %j',
    async (reason) => {
      const nats = await startNats();
      let isRefused = true;
      const done: unknown[] = [];
      const refuser: DeliveryInterceptor = {
        intercept: async (_, next) =>
          isRefused ? { kind: 'terminate', reason: reason as never, error: new Error('no') } : next(),
      };
      const controller = handler('jobs.>', { durable: consumer, interceptors: [refuser] }, (n) => done.push(n));
      const { admin, errors } = await startApp(nats, { controllers: [controller] });
      await publishAll(nats, 'jobs.a', [1]);
      await allSettled(nats);

      expect(await admin.listDeadLetters()).toMatchObject([{ reason }]);
      isRefused = false;
      await admin.redrive({ consumer });
      await until(() => done.length === 1);
      expect(errors).toEqual([]);
    },
  );

  it('keeps its parts when its message fails again with other headers', async () => {
    const nats = await startNats(SMALL);
    let runs = 0;
    const controller = handler('jobs.>', { durable: consumer }, (_, { headers }) => {
      headers.set('Run', String(++runs));
      throw new NonRetryableError('broken');
    });
    const first = await startApp(nats, { controllers: [controller] });
    await publishAll(nats, 'jobs.a', [large(1)]);
    const letters = await deadLetters(first, 1);
    await allSettled(nats);
    await first.app.close();
    await nats.jsm.consumers.delete('JOBS', consumer);
    await nats.jsm.streams.purge('KV_njs1-attempts-shop');

    const second = await startApp(nats, { controllers: [controller] });
    await allSettled(nats);

    expect(runs).toBe(2);
    expect(await second.admin.listDeadLetters()).toEqual(letters);
  });
});

it('a redrive that was cut off is repeated by an operator who may not read the redrive stream', async () => {
  const deny = `{ publish: { deny: ["$JS.API.STREAM.MSG.GET.${REDRIVE}"] } }`;
  const users = `[{ user: app, password: x }, { user: operator, password: x, permissions: ${deny} }]`;
  const nats = await startNats(`${SMALL}\nauthorization { users: ${users} }\nno_auth_user: app`);
  const controller = handler('jobs.>', { durable: consumer }, () => Promise.reject(new NonRetryableError('broken')));
  const worker = await startApp(nats, { controllers: [controller] });
  await publishAll(nats, 'jobs.a', [large(1)]);
  await deadLetters(worker, 1);
  await worker.app.close();
  const { messages } = (await nats.jsm.streams.info(DEAD)).state;
  const letter = await Promise.all(range(messages).map((n) => stored(nats, DEAD, '>', n)));
  const { admin } = await startApp(nats, { connection: { user: 'operator', pass: 'x' } });
  await admin.redrive({ consumer });
  for (const { subject, data } of letter) await nats.js.publish(subject, data);

  expect(await admin.redrive({ consumer })).toEqual({ redriven: 0, missing: [] });
  expect(await admin.listDeadLetters()).toEqual([]);
  expect((await nats.jsm.streams.info(REDRIVE)).state.messages).toBe(messages);
});
