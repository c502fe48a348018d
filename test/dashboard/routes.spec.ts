import { NonRetryableError } from 'nest-jetstream';
import { deadLetters, handler, publishAll, startApp } from '../support/app';
import { itWith, itWithout } from '../support/server-features';
import { range, until } from '../support/wait';
import { fc } from '../unit/property';
import { CHANGES, FROM_PAGE, refusal, send } from './client';
import { startShop } from './shop';

const dashboard = { readOnly: false };

describe("the dashboard's reads", () => {
  it('group the dead letters, and list them in pages without their payloads', async () => {
    const { nats, admin, get, fail } = await startShop();
    await fail('mail.a');
    await publishAll(nats, 'jobs.run.a', range(60));
    await deadLetters({ admin }, 61);

    const { groups } = await until(async () => {
      const { json } = await get('groups');
      return json.unread === 0 && json;
    });
    expect(groups).toMatchObject([
      { consumer: 'run', count: 60 },
      { consumer: 'mail', count: 1 },
    ]);
    const pages: any[][] = [];
    for (let after: string | null | undefined; after !== null;) {
      const { json } = await get('letters', { group: groups[0].id, after });
      pages.push(json.letters);
      after = json.next;
    }
    expect(Math.max(...pages.map((page) => page.length))).toBeLessThanOrEqual(50);
    expect(new Set(pages.flat().map(({ id }) => id)).size).toBe(60);
    expect(Object.keys(pages.flat()[0]).sort().join()).toBe(
      'attempts,consumer,error,failedAt,id,reason,sequence,size,stream,subject',
    );
  });

  it('show a payload as it was sent, and only the start of a large one', async () => {
    const { get, fail } = await startShop();
    const shown = async (payload: string | Uint8Array) =>
      (await get('letter', { id: await fail('run.a', payload) })).json;

    expect((await shown('\ufeff{"id":12345678901234567890,"a":[ ],"a":1.10}')).payload).toEqual({
      format: 'json',
      text: '{\n  "id": 12345678901234567890,\n  "a": [],\n  "a": 1.10\n}',
      isCut: false,
    });
    expect((await shown('<b>{"a"')).payload).toEqual({ format: 'text', text: '<b>{"a"', isCut: false });
    expect((await shown('')).payload).toEqual({ format: 'text', text: '', isCut: false });
    expect((await shown(Uint8Array.of(0xff, 0))).payload).toEqual({ format: 'binary', text: 'ff00', isCut: false });
    const large = [JSON.stringify('\n'.repeat(450_000)), '['.repeat(1000) + ']'.repeat(1000), Buffer.alloc(9e5, 0xff)];
    for (const payload of large) {
      const { size, payload: start } = await shown(payload);
      expect([size, start.isCut, start.text.length]).toEqual([payload.length, true, 256 * 1024]);
    }
  });

  it('indent any JSON as JSON.stringify does', async () => {
    const { get, fail } = await startShop();
    const property = fc.asyncProperty(fc.array(fc.jsonValue(), { size: 'medium' }), async (value) => {
      const { json } = await get('letter', { id: await fail('run.a', JSON.stringify(value, null, '\t')) });
      expect(json.payload.text).toBe(JSON.stringify(value, null, 2));
    });
    await fc.assert(property, { numRuns: 10 });
  });

  it('show no other service, except in a trace', async () => {
    const { nats, get, post, fail } = await startShop({ dashboard });
    await startApp(nats, { service: 'audit', controllers: [handler('jobs.>', { durable: 'audit' }, () => {})] });
    const id = await fail('run.a');
    const service = 'audit';
    const answers = [
      ...['status', 'groups', 'letters', 'retries', 'timers'].map((route) => get(route, { service })),
      get('letter', { service, id }),
      post('pause', { service, consumer: 'audit' }),
      post('discard', { service }),
    ];
    for (const answer of answers)
      expect(await answer).toMatchObject(refusal(404, 'not-found', /only the service shop/));

    const { messages } = (await get('trace', { subject: ' jobs.run.a ' })).json;
    expect(messages[0].handlers.map((each: any) => each.service).sort()).toEqual(['audit', 'shop']);
  });

  it('name a wrong parameter, and a dead letter that is gone', async () => {
    const { get } = await startShop();
    expect(await get('letter', { id: '7' })).toMatchObject(refusal(400, 'invalid', /^`id` must be a dead letter's id/));
    expect(await get('letter', { id: '7-0a1b2c3d' })).toMatchObject(refusal(404, 'not-found', /no dead letter 7-/));
    expect(await get('trace', { subject: 'a..b' })).toMatchObject(refusal(400, 'invalid', /is not a valid subject/));
    for (const route of ['letters', 'timers', 'retries', 'trace']) {
      const query = route === 'trace' ? { subject: 'jobs.>', after: '?' } : { after: '?' };
      expect(await get(route, query)).toMatchObject(refusal(400, 'invalid', /^`after` must be/));
    }
  });
});

describe("the dashboard's changes", () => {
  it('are refused by default, dry runs too', async () => {
    const { post, fail, left, logs } = await startShop();
    const id = await fail('run.a');
    for (const route of CHANGES) {
      for (const dryRun of [undefined, true]) {
        expect(await post(route, { consumer: 'run', dryRun })).toMatchObject(refusal(403, 'read-only'));
      }
    }
    expect(logs).toContain('"discard" was refused: This dashboard is read-only.');
    expect(await left()).toEqual([id]);
  });

  it('never cover more dead letters because a parameter is wrong', async () => {
    const { post, urlOf, fail, left } = await startShop({ dashboard });
    const id = await fail('run.a');
    const empty = [
      'id=',
      'id',
      'consumer=',
      'consumer=+',
      'group=',
      'group=+',
      'key=',
      'subject=',
      'subject=+',
      'reason=+',
      'since=+',
      'id=+',
      'until=',
      'dryRun=',
    ];
    const unknown = ['ids=1', 'Consumer=mail', 'consumer[]=mail', 'dryrun=true', '__proto__=1', '=mail'];
    const wrong = [
      'dryRun=1',
      'reason=any',
      'until=yesterday',
      'until=2026-03-01T10:00',
      'consumer=mail&consumer=run',
      'dryRun=true&dryRun=false',
      'consumer=*',
    ];
    for (const route of ['discard', 'redrive']) {
      for (const query of [...empty, ...unknown, ...wrong, `id=${id}&reason=parked`]) {
        expect([query, await post(route, `service=shop&${query}`)]).toMatchObject([query, refusal(400, 'invalid')]);
      }
      const headers = { ...FROM_PAGE, 'content-type': 'application/json' };
      expect(await send('POST', urlOf(route), headers, '{"consumer":"mail"}')).toMatchObject(refusal(400, 'invalid'));
      expect(await post(route, { consumer: 'rnu' })).toMatchObject(refusal(404, 'not-found', /no consumer 'rnu'/));
      expect(await post(route, { id: '7-0a1b2c3d' })).toMatchObject(refusal(404, 'not-found', /no dead letter/));
    }
    expect(await left()).toEqual([id]);
  });

  it('leave out the dead letters that came after the dry run', async () => {
    const { post, fail, left, logs } = await startShop({ dashboard });
    await fail('run.a');
    await fail('mail.a');
    const { json: preview } = await post('discard', { dryRun: true });
    expect(preview).toEqual({ count: 2, isDone: true, until: expect.any(String) });
    expect(logs.join()).not.toContain('discard {');
    await until(() => Date.now() > Date.parse(preview.until));
    const later = await fail('run.b');

    expect((await post('discard', { until: preview.until })).json).toEqual({ count: 2, isDone: true });
    expect(await left()).toEqual([later]);
  });

  it("keep to the earlier of the user's `until` and the dry run's", async () => {
    const { admin, post, fail, left } = await startShop({ dashboard });
    const failedAt = async (id: string) => (await admin.getDeadLetter(id))!.failedAt;
    const first = await failedAt(await fail('run.a'));
    await until(() => Date.now() > +first + 10);
    const second = await fail('run.b');
    const own = (await failedAt(second)).toISOString();

    const { json: far } = await post('discard', { dryRun: true, until: '2999-01-01T00:00Z' });
    expect(far).toMatchObject({ count: 2, until: expect.not.stringMatching(/^2999/) });
    expect((await post('discard', { dryRun: true, until: own })).json).toEqual({ count: 1, isDone: true, until: own });
    await post('discard', { until: own });
    expect(await left()).toEqual([second]);
  });

  it.each(['discard', 'redrive'])('leave out a key that was parked after the dry run of a %s', async (change) => {
    const ordered = { key: () => 'a', partitions: 1 };
    const controllers = [
      handler('jobs.*', { durable: 'run', ordered, retry: { attempts: 2, backoff: ['1h'] } }, () => {
        throw new Error('no');
      }),
    ];
    const { nats, admin, post } = await startShop({ dashboard, controllers });
    await publishAll(nats, 'jobs.a', [1, 2, 3]);
    await until(async () => {
      const states = (await admin.trace('jobs.a')).messages.map(({ handlers }) => handlers[0]?.key);
      return states.join() === 'a,a,a';
    });
    const { json: preview } = await post(change, { dryRun: true });
    expect(preview.count).toBe(0);
    await until(() => Date.now() > Date.parse(preview.until) + 10);
    await until(() => admin.retryNow('run', 1));
    await deadLetters({ admin }, 3);

    expect((await post(change, { until: preview.until })).json).toEqual({ count: 0, isDone: true });
    expect(await admin.listDeadLetters()).toHaveLength(3);
  });

  it('redrive a group', async () => {
    const { admin, post, fail, left, state } = await startShop({ dashboard });
    const [other] = [await fail('mail.a', '1'), await fail('run.a', '2')];
    const [group] = (await admin.groupDeadLetters({ consumer: 'run' })).groups;
    state.isFixed = true;

    expect((await post('redrive', { group: group!.id })).json).toEqual({ count: 1, isDone: true });
    await until(() => state.handled.length > 0);
    expect([state.handled, await left()]).toEqual([[2], [other]]);
  });

  it('free a parked key', async () => {
    const handled: number[] = [];
    let isFixed = false;
    const ordered = handler('jobs.*', { durable: 'run', ordered: { key: () => ' a&b=ü ', partitions: 1 } }, (job) => {
      if (!isFixed) throw new NonRetryableError('no');
      handled.push(job);
    });
    const { nats, admin, get, post } = await startShop({ dashboard, controllers: [ordered] });
    await publishAll(nats, 'jobs.a', [1, 2]);
    await deadLetters({ admin }, 2);
    const { status, redactedKeys } = (await get('status')).json;
    expect(redactedKeys).toEqual([]);
    isFixed = true;

    const { key } = status.consumers[0].ordered.parkedKeys[0];
    expect((await post('redrive', { consumer: 'run', key })).json).toEqual({ count: 2, isDone: true });
    await until(() => handled.length === 2);
  });

  it('run a waiting retry now', async () => {
    let attempts = 0;
    const flaky = handler('jobs.*', { durable: 'run', retry: { attempts: 3, backoff: ['1h'] } }, () => {
      if (++attempts === 1) throw new Error('not yet');
    });
    const { nats, get, post } = await startShop({ dashboard, controllers: [flaky] });
    await publishAll(nats, 'jobs.a', [1]);
    const { consumer, sequence } = await until(async () => (await get('retries')).json.retries[0]);

    await until(async () => (await post('retry', { consumer, sequence })).json.retried);
    await until(() => attempts === 2);
  });

  itWith('consumerPause')('pause and resume a consumer, and log a failure too', async () => {
    const { get, post, logs } = await startShop({ dashboard });
    const paused = async () => (await get('status')).json.status.consumers.map((each: any) => each.paused);

    expect((await post('pause', { consumer: 'run' })).json).toEqual({});
    expect(await paused()).toEqual([false, true]);
    await post('resume', { consumer: 'run' });
    expect(await paused()).toEqual([false, false]);
    expect(await post('pause', { consumer: 'run', stream: 'JOBS' })).toMatchObject(refusal(400, 'invalid', /either/));
    expect(await post('pause', { consumer: 'rnu' })).toMatchObject(refusal(404, 'not-found'));
    expect(logs).toContain('pause {"service":"shop","consumer":"run"} is done.');
    expect(logs).toContainEqual(expect.stringMatching(/^pause .*"rnu"} failed: The service shop has no consumer/));
  });

  itWithout('consumerPause')('say that the server is too old to pause', async () => {
    const { post } = await startShop({ dashboard });
    expect(await post('pause', { consumer: 'run' })).toMatchObject(refusal(409, 'unsupported', /needs nats-server/));
  });

  itWith('consumerReset')('reset a consumer, after a dry run', async () => {
    const { post, fail, state } = await startShop({ dashboard });
    await fail('run.a');
    state.isFixed = true;
    const reset = (query: object) => post('reset', { consumer: 'run', ...query });

    expect((await reset({ sequence: 1, dryRun: true })).json).toMatchObject({ sequence: 1, deliveredUpTo: 1 });
    expect(await reset({ sequence: 9 })).toMatchObject(refusal(409, 'needs-force'));
    expect(await reset({ sequence: 1, time: '2026-03-01' })).toMatchObject(refusal(400, 'invalid', /^Give either/));
    expect(state.handled).toEqual([]);
    expect((await reset({ sequence: 1, dryRun: false })).status).toBe(200);
    await until(() => state.handled.length > 0);
  });
});
