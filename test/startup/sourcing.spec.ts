import type { JetStreamStreamOptions } from 'nest-jetstream';
import { contents, copying, jobs, problems, send, startHubAndLeaf } from '../sourcing/support';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeWithout } from '../support/server-features';
import { idle, refusal } from './refusal';

const consumer = { name: 'copier' };
const source = (fields: object) => ({ sources: [{ name: 'JOBS', ...fields }] });

describe('a mistake in a source is named with its fix', () => {
  it.each<[object, string]>([
    [source({ filter: 'jobs.a' }), '`streams[0].sources[0].filter` is not an option'],
    [{ mirror: {} }, '`streams[0].mirror.name` must be'],
    [source({ opt_start_time: 'yesterday' }), 'must be a time such as'],
    [source({ domain: 'edge', external: { api: '$JS.edge.API' } }), 'has both `domain` and `external`'],
    [source({ filter_subject: 'a', subject_transforms: [{ src: 'b', dest: 'c' }] }), 'Remove the filter'],
    [source({ subject_transforms: [{ src: 'a.*' }, { src: '*.b' }] }), 'whose `src` overlap'],
    [source({ opt_start_seq: 2, consumer: { ...consumer, deliver_policy: 'new' } }), 'more than one start'],
    [source({ consumer: {} }), 'consumer.name` must be'],
    [source({ consumer: { ...consumer, ack_wait: 1e9 } }), 'consumer.ack_wait` cannot be set'],
    [source({ consumer: { ...consumer, backoff: [1e9] } }), 'consumer.backoff` cannot be set'],
    [source({ consumer: { ...consumer, max_deliver: 3 } }), 'a limit would lose messages'],
    [source({ consumer: { ...consumer, max_ack_pending: -1 } }), 'a whole number of at least 1'],
    [source({ consumer: { ...consumer, filter_subject: 'a' } }), 'it is declared on the source'],
    [source({ consumer: { ...consumer, deliver_subject: 'a.*' } }), 'a subject without wildcards'],
    [
      {
        sources: [
          { name: 'JOBS', consumer },
          { name: 'JOBS', consumer },
        ],
      },
      'a `consumer.name` of its own',
    ],
    [{ mirror: { name: 'JOBS' }, subjects: ['a'] }, 'has both `mirror` and `subjects`'],
    [{ mirror: { name: 'COPY' } }, 'copies itself'],
  ])('%j', async (fields, mistake) => {
    const streams = [{ name: 'COPY', ...fields } as JetStreamStreamOptions];

    expect(await refusal(await startNats(), { streams })).toContain(mistake);
  });
});

describe('a limits stream', () => {
  it('is copied on any server, and a filter that is no longer declared is taken away', async () => {
    const nats = await startNats();
    await startApp(nats, copying('limits', { filter_subject: 'jobs.a' }));

    const app = await startApp(nats, copying('limits'));
    await send(nats, 'jobs.b', [1]);

    expect(await contents(nats, 'COPY', 1)).toEqual([1]);
    expect([app.errors, await problems(app)]).toEqual([[], []]);
  });
});

describeWithout('durableSourcing')('a server older than 2.14 is refused', () => {
  it('for a source with a consumer', async () => {
    expect(await refusal(await startNats(), copying('limits', { consumer }))).toContain('needs nats-server 2.14');
  });

  describe.each(['workqueue', 'interest'] as const)('with %s retention', (retention) => {
    it('for a mirror of an origin behind a leaf link, which is not made', async () => {
      const { hub, leaf } = await startHubAndLeaf();
      await leaf.jsm.streams.add(jobs(retention));

      const message = await refusal(hub, { streams: [{ name: 'COPY', mirror: { name: 'JOBS', domain: 'edge' } }] });

      expect(message).toMatch(`which has ${retention} retention, needs nats-server 2.14 or later`);
      expect(await hub.jsm.streams.names().next()).toEqual([]);
    });

    it('for an ordered handler, which gets no partition stream', async () => {
      const nats = await startNats();
      const controllers = [handler('jobs.{key}', { ordered: { key: 'key' } }, idle)];

      expect(await refusal(nats, { streams: [jobs(retention)], controllers })).toContain(
        `\`ordered\` cannot read stream JOBS, which has ${retention} retention: that needs nats-server 2.14`,
      );
      expect(await nats.jsm.streams.names('_NJS1.partitions.>').next()).toEqual([]);
    });
  });
});
