import { credsAuthenticator, nkeyAuthenticator, type NodeConnectionOptions } from '@nats-io/transport-node';
import { handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { makeCertificates, makeCreds, makeNkey, scratchFile } from '../support/credentials';
import { freePort, NatsServer } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';
import { refusal } from './refusal';

const SECRET = 'hunter2';

/** A server's configuration, and the ways into it. */
interface Lock {
  config: string;
  connection: NodeConnectionOptions;
  flags: string[];
  env?: Record<string, string>;
}

const startServer = async (config: string) => new NatsServer(await freePort(), config).start();

const LOGINS: Record<string, () => Lock> = {
  'a token': () => ({
    config: `authorization { token: ${SECRET} }`,
    connection: { token: SECRET },
    flags: ['--token', SECRET],
    env: { NATS_TOKEN: SECRET },
  }),
  'a user and a password': () => ({
    config: `authorization { user: shop, password: ${SECRET} }`,
    connection: { user: 'shop', pass: SECRET },
    flags: ['--user', 'shop', '--password', SECRET],
    env: { NATS_USER: 'shop', NATS_PASSWORD: SECRET },
  }),
  'an nkey': () => {
    const { config, seed } = makeNkey();
    return {
      config,
      connection: { authenticator: nkeyAuthenticator(seed) },
      flags: ['--nkey', scratchFile(seed)],
      env: { NATS_NKEY: scratchFile(Buffer.from(`\ufeff${Buffer.from(seed)}\r\n`, 'utf16le')) },
    };
  },
  'a creds file': () => {
    const { config, creds } = makeCreds();
    return {
      config,
      connection: { authenticator: credsAuthenticator(Buffer.from(creds)) },
      flags: ['--creds', scratchFile(creds)],
      env: { NATS_CREDS: scratchFile(`\ufeff${creds.trimEnd().replaceAll('\n', '\r\n')}`) },
    };
  },
};

const OTHERS: Record<string, () => Lock> = {
  TLS: () => {
    const { config, caFile } = makeCertificates();
    return { config: config(), connection: { tls: { caFile } }, flags: ['--tlsca', caFile] };
  },
  'mutual TLS': () => {
    const { config, caFile, client } = makeCertificates();
    return {
      config: config('verify: true'),
      connection: { tls: { caFile, ...client } },
      flags: ['--tlsca', caFile, '--tlscert', client.certFile, '--tlskey', client.keyFile],
      env: { NATS_CA: caFile, NATS_CERT: client.certFile, NATS_KEY: client.keyFile },
    };
  },
  'the TLS handshake first': () => {
    const { config, caFile } = makeCertificates();
    return {
      config: config('handshake_first: true'),
      connection: { tls: { caFile, handshakeFirst: true } },
      flags: ['--tlsca', caFile, '--tlsfirst'],
    };
  },
  'an inbox prefix': () => ({
    config: `authorization { users: [{ user: shop, password: ${SECRET}, permissions: { subscribe: ["mine.>", "_NJS1.>"] } }] }`,
    connection: { user: 'shop', pass: SECRET, inboxPrefix: 'mine' },
    flags: ['--user', 'shop', '--password', SECRET, '--inbox-prefix', 'mine'],
  }),
};

it.each(Object.entries({ ...LOGINS, ...OTHERS }))('the module and the CLI connect with %s', async (_, makeLock) => {
  const { config, connection, flags, env } = makeLock();
  const server = await startServer(config);
  const seen: unknown[] = [];
  const controllers = [handler('jobs.run', { durable: 'run' }, (job) => void seen.push(job))];

  const { publisher, errors } = await startApp(server, { connection, controllers });
  await publisher.publish('jobs.run', 1);
  await until(() => seen.length > 0);
  const cli = cliFor(server);
  const statuses = await Promise.all([cli.json(['status', ...flags]), ...(env ? [cli.json('status', env)] : [])]);

  expect(errors).toEqual([]);
  for (const status of statuses) expect(status.consumers).toMatchObject([{ consumer: 'run' }]);
});

it.each(['an nkey', 'a creds file'])('both are turned away with %s that the server does not know', async (name) => {
  const server = await startServer(LOGINS[name]!().config);
  const { connection, flags } = LOGINS[name]!();

  expect(await refusal(server, { connection })).toMatch(/Authorization Violation/);
  expect(await cliFor(server).run(['status', ...flags])).toMatchObject({
    code: 3,
    stderr: expect.stringMatching(/Authorization Violation.*credentials/),
  });
});

// In one test, as each keeps dialling for five seconds.
it('both give up on an unknown authority, no TLS or no client certificate, and the CLI on a silent server', async () => {
  const [{ config, caFile }, stranger] = [makeCertificates(), makeCertificates()];
  const [secure, plain] = await Promise.all([startServer(config('verify: true')), startServer('')]);
  const silent = Object.assign(await startProxy(plain), { deaf: true });
  const cli = async (url: string, ...flags: string[]) => {
    const { code, stderr } = await cliFor({ url }).run(['status', ...flags]);
    return `${code} ${stderr}`;
  };

  const failures = await Promise.all([
    refusal(secure, { connection: { tls: { caFile: stranger.caFile } } }),
    refusal(plain, { connection: { tls: { caFile } } }),
    refusal(secure, { connection: { tls: { caFile } } }),
    cli(secure.url, '--tlsca', stranger.caFile),
    cli(plain.url.replace('nats:', 'tls:')),
    cli(secure.url, '--tlsca', caFile),
    cli(silent.url),
  ]);

  expect(failures).toEqual(
    [
      /Could not connect.*certificate/,
      /Could not connect.*does not support 'tls'/,
      /Could not connect/,
      /^3 .*certificate.*--server.*TLS flags/,
      /^3 .*does not support 'tls'/,
      /^3 .*Could not connect/,
      /^3 .*timeout/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
});

it('the CLI takes a lone --user as a token, over the login in its variables', async () => {
  const server = await startServer(`authorization { token: ${SECRET} }`);

  const result = await cliFor(server).run(`status --user ${SECRET}`, { NATS_TOKEN: 'old', NATS_CREDS: 'gone.creds' });

  expect(result).toMatchObject({ code: 4, stderr: expect.stringContaining('No other service is known') });
});

it('the CLI shows no credentials in an error or in its help', async () => {
  const server = await startServer('authorization { user: shop, password: right }');
  const cli = cliFor(server);
  const url = server.url.replace('//', `//shop:${SECRET}@`);

  const results = await Promise.all([
    cli.run(`status -s ${url}`),
    cli.run(`status --pasword=${SECRET}`),
    cli.run(`status -p${SECRET}`),
    cli.run(`pause ${url}`),
    cli.run('status', { NATS_NKEY: SECRET }),
    cli.run(['status', '--creds', scratchFile(SECRET)]),
    cli.run('dlq list --help', { NATS_URL: url, NATS_PASSWORD: SECRET }),
  ]);

  expect(results.map(({ code }) => code)).toEqual([3, 2, 2, 2, 2, 2, 0]);
  expect(JSON.stringify(results)).not.toContain(SECRET);
});
