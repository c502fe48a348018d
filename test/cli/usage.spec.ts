import { toTime } from '../../lib/cli/values';
import { cliFor } from '../support/cli';
import { scratchFile } from '../support/credentials';
import { freePort, NatsServer, startNats } from '../support/nats-server';
import { failure, startShop } from './shop';

it.each([
  ['status --service=', /--service or NEST_JETSTREAM_SERVICE/],
  ['status --server=', /--server is empty/],
  ['stauts', /Did you mean status/],
  ['dlq list --since 1h --until 2h', /--since must be earlier/],
  ['dlq redrive', /ids, --consumer, or --all/],
  ['dlq discard --consumer run --yes', /Add a filter, or --all/],
  ['dlq discard 1-00000000 --all', /either ids or --all/],
  ['reset run --sequence 1 --time 1h', /cannot be used with/],
  ['pause run --stream COPY', /either a consumer or --stream/],
])('`%s` is wrong usage, found before connecting', async (line, message) => {
  const cli = cliFor({ url: `nats://127.0.0.1:${await freePort()}` });

  expect(await cli.run(line)).toMatchObject({ ...failure(2, message), stdout: '' });
});

it('lists what exists when a name is mistyped', async () => {
  const { cli } = await startShop();

  const results = await Promise.all(
    ['status --service shpo', 'dlq list --consumer rnu', 'dlq redrive --consumer rnu', 'dlq show 1-00000000'].map(
      (line) => cli.run(line),
    ),
  );

  const consumers = failure(4, /no consumer 'rnu'. Its consumers are: mail, run\./);
  expect(results).toMatchObject([
    failure(4, /'shpo'.*known services are: shop\./),
    consumers,
    consumers,
    failure(4, /no dead letter/),
  ]);
});

it('exits with 3 when JetStream is off', async () => {
  const server = await new NatsServer(await freePort(), '', false).start();

  expect(await cliFor(server).run('status')).toMatchObject(failure(3, /JetStream/));
});

it('exits with 5 and names the subject when a permission is missing', async () => {
  const login = { user: 'guest', pass: 'guest' };
  const nats = await startNats(
    'authorization { users: [{ user: guest, password: guest, permissions: { publish: x } }] }',
    login,
  );

  expect(await cliFor(nats).run('status --user guest --password guest')).toMatchObject(
    failure(5, /\$JS.API.STREAM.INFO/),
  );
});

it('loads none of the peer dependencies', async () => {
  const { cli } = await startShop();
  const spy = scratchFile("process.on('exit', () => console.error(Object.keys(require.cache).join('\\n')))");

  const { code, stderr } = await cli.run('status', { NODE_OPTIONS: `--require "${spy}"` });

  expect(code).toBe(0);
  expect(stderr).toContain('commander');
  expect(stderr).not.toMatch(/node_modules.(@nestjs|rxjs|reflect-metadata)/);
});

describe('a time', () => {
  it.each([
    ['2026-03-01', '2026-03-01T00:00:00.000Z'],
    [' 2026-03-01t14:30z ', '2026-03-01T14:30:00.000Z'],
    ['2026-03-01 14:30:05 UTC', '2026-03-01T14:30:05.000Z'],
    ['2026-03-01 14:30:05.123456+02', '2026-03-01T12:30:05.123Z'],
    ['2026-03-01T14:30:05,5-0530', '2026-03-01T20:00:05.500Z'],
  ])('may be the date %p', (text, expected) => expect(toTime(text).toISOString()).toBe(expected));

  it.each(['90m', '1.5h', '1h30m', '1h 30m ago'])('may be the duration %p', (text) => {
    expect((Date.now() - toTime(text).getTime()) / 60_000).toBeCloseTo(90, 0);
  });

  it.each(['', '5', '1M', '01/02/2026', '2026-02-30', '2026-03-01T25:00Z', '2026-03-01T14:30'])(
    'is not guessed from %p',
    (text) => expect(() => toTime(text)).toThrow(/ISO date|time zone/),
  );
});
