import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';

const about = (logs: string[], pattern: RegExp) => logs.filter((line) => pattern.test(line));

describe('a handler whose subject the stream never stores', () => {
  it.each([
    ['before a transform', { subjects: ['in.>'], subject_transform: { src: 'in.>', dest: 'out.>' } }, 'in.*', 'out.*'],
    [
      'before a transform of some subjects',
      { subjects: ['in.>'], subject_transform: { src: 'in.old.*', dest: 'in.new.{{wildcard(1)}}' } },
      'in.old.*',
      'in.other.*',
    ],
    [
      'before the transform of a source',
      {
        sources: [
          { name: 'JOBS', subject_transforms: [{ src: 'jobs.*', dest: '{{partition(2,1)}}.{{wildcard(1)}}' }] },
        ],
      },
      'jobs.a.b',
      '1.*',
    ],
    ['outside the filter of a mirror', { mirror: { name: 'JOBS', filter_subject: 'jobs.a' } }, 'jobs.b', 'jobs.*'],
  ])('is named at start: %s', async (_, config, never, stored) => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', []);
    await nats.jsm.streams.add({ name: 'OTHER', ...config });
    const controllers = [never, stored].map((subject) => handler(subject, { stream: 'OTHER' }, () => {}));

    const { logs } = await startApp(nats, { controllers });

    expect(about(logs, /gets no new message/)).toEqual([expect.stringContaining(`stores nothing under ${never},`)]);
  });
});

it('warns of a stream that lets its consumers expire, but not for a broadcast', async () => {
  const streams = [{ name: 'JOBS', subjects: ['jobs.>'], consumer_limits: { inactive_threshold: '1h' } }];
  const controllers = [
    handler('jobs.a', { durable: 'run' }, () => {}),
    handler('jobs.b', { broadcast: true }, () => {}),
  ];

  const { logs } = await startApp(await startNats(), { streams, controllers });

  expect(about(logs, /inactive_threshold/)).toEqual([
    expect.stringMatching(/deletes the consumer run .* for 1h.*`consumer_limits.inactive_threshold` from stream JOBS/),
  ]);
});

it.each([
  ['a plain handler', {}, 'starts with 7 message(s)'],
  ['an ordered handler', { ordered: { key: 'id' } }, 'starts with up to 7 message(s)'],
])('says how much history %s replays, only when it is new', async (_, options, notice) => {
  const nats = await startNats();
  await publishAll(nats, 'jobs.a', range(7));
  let runs = 0;
  const controllers = [handler('jobs.{id}', options, () => void runs++)];

  const first = await startApp(nats, { controllers });
  await until(() => runs === 7);
  await first.app.close();
  await publishAll(nats, 'jobs.a', range(3));
  const second = await startApp(nats, { controllers });

  expect(about(first.logs, /is new/)).toEqual([expect.stringContaining(notice)]);
  expect(about(second.logs, /is new/)).toEqual([]);
});

it('says nothing of history that a new handler skips', async () => {
  const nats = await startNats();
  await publishAll(nats, 'jobs.a', range(7));

  const { logs } = await startApp(nats, { controllers: [handler('jobs.a', { startAt: 'new' }, () => {})] });

  await allSettled(nats);
  expect(about(logs, /is new/)).toEqual([]);
});
