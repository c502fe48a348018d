import { allSettled } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { seededRandom } from '../support/random';
import { range, until } from '../support/wait';
import { spawnScript } from '../support/worker';
import type { SqlJob, SqlWorkerConfig } from '../workers/sql-worker';
import { allSent, startBoth, stored } from './support';

const KILLS_PER_SERVICE = 3;
const JOBS_PER_KILL = 40;
const STAGES = [
  { service: 'billing', transactional: true, from: 'ordered', to: 'paid' },
  { service: 'stock', transactional: 'staged', from: 'paid', to: 'reserved' },
  { service: 'shipping', transactional: true, from: 'reserved', to: 'shipped' },
] as const;

describeOnPostgres('a chain of three services that are killed at random', () => {
  it('has one effect in each service for each message', async () => {
    const { nats, db } = await startBoth();
    // The streams forget ids at once, so that it is the inboxes that catch what is published again.
    for (const name of ['ordered', 'paid', 'reserved', 'shipped']) {
      await nats.jsm.streams.add({ name, subjects: [name], duplicate_window: 100e6 });
    }
    const spawn = ({ service, transactional, from, to }: (typeof STAGES)[number]) =>
      spawnScript('sql-worker', {
        url: nats.url,
        db,
        service,
        consumes: from,
        produces: to,
        // A message that meets several kills is not to be taken for their cause.
        handler: { transactional, ackWait: '500ms', retry: { attempts: 1, maxCrashes: 100 } },
      } satisfies SqlWorkerConfig);
    const workers = STAGES.map(spawn);
    const random = seededRandom();
    const victims = range(STAGES.length * KILLS_PER_SERVICE).map((kill) => kill % STAGES.length);
    let published = 0;

    while (victims.length > 0) {
      const victim = victims.splice(random(victims.length), 1)[0]!;
      const worker = workers[victim]!;
      const commits = worker.seen('commit').length + 1 + random(JOBS_PER_KILL / 2);
      const jobs = range(JOBS_PER_KILL).map((): SqlJob => ({
        n: published++,
        key: `k${random(8)}`,
        millis: random(8),
      }));
      await Promise.all(jobs.map((job) => nats.js.publish('ordered', JSON.stringify(job))));
      await worker.until('commit', commits);
      worker.signal('SIGKILL');
      expect(await worker.exited).toMatchObject({ signal: 'SIGKILL' });
      workers[victim] = spawn(STAGES[victim]!);
    }
    for (const { from } of STAGES) {
      await allSettled(nats, from);
      await until(async () => (await db.count('njs_staged')) === 0);
      await allSent(db);
    }

    for (const { service, to } of STAGES) {
      const effects = await db.query('select n from effects where name = $1 order by n', [service]);
      expect({ service, effects: effects.map(({ n }) => n) }).toEqual({ service, effects: range(published) });
      const jobById = new Map((await stored(nats, to)).map((sent) => [sent.header.get('Nats-Msg-Id'), sent.json()]));
      expect(jobById.size).toBe(published);
      // A key's lock is held to the commit, so its rows' numbers are in commit order.
      const rows = await db.query('select message_id from njs_outbox where service = $1 order by id', [service]);
      const committed = rows.map(({ message_id: id }) => jobById.get(id) as SqlJob);
      expect(byKey([...jobById.values()] as SqlJob[])).toEqual(byKey(committed));
    }
  }, 120_000);
});

const byKey = (jobs: SqlJob[]) => [...jobs].sort((a, b) => a.key!.localeCompare(b.key!));
