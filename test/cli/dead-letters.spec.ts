import { headers } from '@nats-io/transport-node';
import { deadLetters } from '../support/app';
import { cliFor, itOnTerminal } from '../support/cli';
import { startProxy } from '../support/proxy';
import { range, until } from '../support/wait';
import { failure, startShop } from './shop';

describe('dlq list', () => {
  it('pages, and says how to go on only while there are more', async () => {
    const { cli, ids } = await startShop('run.a', 'run.b', 'mail.a');

    const [first, json, last] = await Promise.all([
      cli.run('dlq list --limit 2'),
      cli.json('dlq list --limit 2'),
      cli.run(`dlq list --limit 1 --after ${ids[1]}`),
    ]);

    expect(first.stdout).toMatch(
      /^ID +FAILED.*\n1-\w+ +\S+Z +run +jobs.run.a +non-retryable +1 +job 1 failed\n2-.*\n$/,
    );
    expect(first.stderr).toContain(`--after ${ids[1]}`);
    expect(json).toMatchObject({ letters: [{ id: ids[0] }, { id: ids[1] }], next: ids[1] });
    expect(last.stdout).toContain(ids[2]);
    expect(last.stderr).not.toContain('--after');
  });

  it('applies each filter', async () => {
    const { cli, ids } = await startShop('run.a', 'run.b', 'mail.a');
    const listed = async (flags: string) => (await cli.json(`dlq list ${flags}`)).letters.map(({ id }: any) => id);

    const lists = await Promise.all(
      ['--consumer run --subject jobs.*.a --since 1h', '--reason invalid', '--until 1h', '--since 2999-01-01'].map(
        listed,
      ),
    );

    expect(lists).toEqual([[ids[0]], [], [], []]);
  });
});

describe('dlq show', () => {
  it('prints bytes that are not UTF-8 as base64, and unchanged with --raw', async () => {
    const { nats, app, cli } = await startShop();
    const bytes = Buffer.from(range(300_000).map((n) => n % 256));
    await nats.js.publish('jobs.run.a', bytes);
    const { id } = (await deadLetters(app, 1))[0]!;

    const raw = cli.start(`dlq show ${id} --raw`);

    expect(await cli.json(`dlq show ${id}`)).toMatchObject({ encoding: 'base64', data: bytes.toString('base64') });
    expect((await raw.ended).code).toBe(0);
    expect(raw.bytes().equals(bytes)).toBe(true);
  });

  it('escapes control characters in every part of a letter, and loses none in JSON', async () => {
    const { nats, app, cli } = await startShop();
    const nasty = '\x1b[2J\x9b\u202e\u2066é';
    const [sent, data] = [headers(), JSON.stringify(nasty)];
    sent.set('Note', nasty);
    await nats.js.publish(`jobs.run.${nasty}`, data, { headers: sent });
    const { id } = (await deadLetters(app, 1))[0]!;

    const outputs = await Promise.all(
      [`show ${id}`, 'list', `show ${id} --json`].map((line) => cli.run(`dlq ${line}`)),
    );

    for (const { stdout } of outputs) expect(stdout.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u);
    expect(outputs[0]!.stdout).toContain('Note: \\x1b[2J\\x9b\\u202e\\u2066é');
    expect(JSON.parse(outputs[2]!.stdout)).toMatchObject({
      subject: `jobs.run.${nasty}`,
      headers: { Note: [nasty] },
      error: { message: `job ${nasty} failed` },
      encoding: 'utf8',
      data,
    });
  });

  itOnTerminal('keeps raw bytes off a terminal', async () => {
    const { cli, ids } = await startShop('run.a');

    const result = await cli.onTerminal(`dlq show ${ids[0]} --raw`).ended;

    expect(result).toMatchObject({ code: 2, stdout: expect.stringContaining('pipe') });
  });
});

describe('dlq redrive', () => {
  it('only counts in a dry run, and then runs the letters of every consumer with --all', async () => {
    const { cli, state, ids, left } = await startShop('run.a', 'run.b', 'mail.a');
    state.isMended = true;

    expect(await cli.json('dlq redrive --consumer run --dry-run')).toEqual({ redriven: 2, missing: [], dryRun: true });
    expect(await left()).toEqual(ids);
    expect(await cli.run('dlq redrive --all')).toMatchObject({ code: 0, stdout: 'Redrove 3 dead letters.\n' });

    await until(() => state.handled.length === 3);
    expect(await left()).toEqual([]);
  });

  it('does the ids that exist, and fails for the others', async () => {
    const { cli, ids, left } = await startShop('run.a', 'run.b');

    const result = await cli.run(`dlq redrive ${ids[0]} 9-00000000 --json`);

    expect(result).toMatchObject(failure(4, /no dead letter 9-00000000/));
    expect(JSON.parse(result.stdout)).toMatchObject({ redriven: 1, missing: ['9-00000000'] });
    expect(await left()).not.toContain(ids[0]);
  });
});

describe('dlq discard', () => {
  it('deletes nothing without a terminal or in a dry run, and only what is selected with --yes', async () => {
    const { cli, ids, left } = await startShop('run.a', 'run.b', 'mail.a');
    const discard = 'dlq discard --consumer run --subject jobs.*.a';

    const [unasked, dry] = await Promise.all([cli.run(discard), cli.run(`${discard} --dry-run`)]);

    expect(unasked).toMatchObject(failure(6, /deletes 1 dead letter of run.*no terminal.*--yes/));
    expect(dry).toMatchObject({ code: 0, stdout: 'Would discard 1 dead letter.\n' });
    expect(await left()).toEqual(ids);
    expect(await cli.json(`${discard} --yes`)).toEqual({ discarded: 1, missing: [], dryRun: false });
    expect(await left()).toEqual(ids.slice(1));
  });

  itOnTerminal('asks on a terminal, and spares letters that came while it asked', async () => {
    const { cli, ids, fail, left } = await startShop('run.a', 'run.b');
    const ask = () => cli.onTerminal('dlq discard --consumer run --all');

    const refusals = await Promise.all(['\n', '\x03'].map((keys) => ask().answer(keys)));
    expect(refusals.map(({ code }) => code)).toEqual([6, 130]);
    expect(await left()).toEqual(ids);

    const question = ask();
    await question.asked();
    const late = await fail('run.c');
    expect(await question.answer('Y\n')).toMatchObject({ code: 0, stdout: expect.stringContaining('Discarded 2') });
    expect(await left()).toEqual([late]);
  });

  it('stops between two letters on Ctrl-C, and says how far it came', async () => {
    const { nats, left } = await startShop(...range(20).map(() => 'run.a'));
    const proxy = await startProxy(nats.server);
    const running = cliFor(proxy).start('dlq discard --all --yes');
    proxy.drops = ({ subject }) => {
      if (subject.includes('MSG.DELETE') && !running.child.killed) running.child.kill('SIGINT');
      return false;
    };

    const result = await running.ended;

    expect(result).toMatchObject(failure(130, new RegExp(`stopped with ${20 - (await left()).length} dead letter`)));
  });

  it('shows its progress on stderr when it takes long', async () => {
    const { nats } = await startShop('run.a', 'run.b', 'run.c');
    const proxy = await startProxy(nats.server);
    let deletions = 0;
    proxy.drops = ({ subject }) => subject.includes('MSG.DELETE') && ++deletions === 3;

    const running = cliFor(proxy).start('dlq discard --all --yes --json');

    await until(() => running.stderr().includes('Discarding: 2 dead letters so far'));
    expect(running.stdout()).toBe('');
  });
});

it('redrives the letters of the other consumers when one is gone, and then says so', async () => {
  const { nats, app, cli, ids } = await startShop('run.a', 'mail.a');
  await app.app.close();
  await nats.jsm.consumers.delete('JOBS', 'run');

  expect(await cli.run('dlq redrive --all')).toMatchObject(failure(4, /run has been deleted.*1 dead letter redriven/));
  expect((await cli.run('dlq list')).stdout).not.toContain(ids[1]);
});
