import { PublishError, type PublishMessage } from 'nest-jetstream';
import { range } from '../support/wait';
import { failureOf, startPublisher, storedCount, storedMessage } from './publishing-app';

const jobs = (count: number): PublishMessage[] => range(count).map((n) => ({ subject: 'jobs.run', data: n }));

describe('publishMany', () => {
  it('stores the messages in their order, and returns a result for each', async () => {
    const { nats, publisher } = await startPublisher();

    const results = await publisher.publishMany(jobs(2000));

    expect(results.map(({ sequence }) => sequence - 1)).toEqual(range(2000));
    expect(new Set(results.map(({ id }) => id)).size).toBe(2000);
    expect((await storedMessage(nats, 2000)).json()).toBe(1999);
  });

  it("takes each message's id and headers", async () => {
    const { nats, publisher } = await startPublisher();
    const message = { subject: 'jobs.run', id: 'job-1', headers: { Tag: 'a' } };

    expect(await publisher.publishMany([message, message])).toMatchObject([
      { id: 'job-1', duplicate: false },
      { id: 'job-1', duplicate: true },
    ]);
    expect((await storedMessage(nats, 1)).header.get('Tag')).toBe('a');
  });

  it('resolves an empty list', async () => {
    const { publisher } = await startPublisher();

    expect(await publisher.publishMany([])).toEqual([]);
  });

  it.each([
    ['one message is invalid', [...jobs(3), { subject: 'jobs.*' }], 'wildcard'],
    ['one has an unknown field', [...jobs(3), { subject: 'jobs.run', payload: 1 }], '`payload` is not an option'],
    ['it is given no list', { subject: 'jobs.run' }, 'takes an array'],
  ])('sends nothing when %s', async (_, messages, reason) => {
    const { nats, publisher } = await startPublisher();

    const error = await failureOf(publisher.publishMany(messages as PublishMessage[]));

    expect(error).toMatchObject({ code: 'invalid', message: expect.stringContaining(reason) });
    expect(await publisher.publish('jobs.run')).toMatchObject({ sequence: 1 });
    expect(await storedCount(nats)).toBe(1);
  });

  it('stops at a failure, and tells what became of each message', async () => {
    const { nats, publisher } = await startPublisher({
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], max_msgs: 10, discard: 'new' }],
    });

    const error = await failureOf(publisher.publishMany(jobs(2000)));

    expect(error).toMatchObject({ code: 'refused', message: expect.stringContaining('10 of 2000 messages') });
    const fates = error.results!.map((result) => (result instanceof PublishError ? result.code : 'stored'));
    expect(fates).toHaveLength(2000);
    expect(fates.join(' ')).toMatch(/^(stored ){10}(refused )+(skipped ?)+$/);
    expect(new Set(error.results!.map(({ id }) => id)).size).toBe(2000);
    expect(await storedCount(nats)).toBe(10);
  });
});
