import { readFileSync } from 'node:fs';
import { createSecureContext } from 'node:tls';
import {
  type Authenticator,
  jwtAuthenticator,
  nkeyAuthenticator,
  type NodeConnectionOptions,
} from '@nats-io/transport-node';
import { type Command, Option } from 'commander';
import { checkApiPrefix, checkDomain, type JetStreamAddress } from '../broker/address.js';
import { messageOf } from '../util/error-text.js';
import { usage } from './exit.js';

/** The flags and variables have the same names as in the `nats` CLI, so that one shell setup works for both. */
const FLAGS = {
  server: ['-s, --server <urls>', 'NATS_URL', 'the servers, separated by commas (default: 127.0.0.1:4222)'],
  user: ['--user <name>', 'NATS_USER', 'the user, or a token if there is no password'],
  password: ['--password <password>', 'NATS_PASSWORD', "the user's password"],
  token: ['--token <token>', 'NATS_TOKEN', 'the authentication token'],
  creds: ['--creds <file>', 'NATS_CREDS', 'a file with a user JWT and its seed'],
  nkey: ['--nkey <file>', 'NATS_NKEY', "a file with a user's nkey seed"],
  tlscert: ['--tlscert <file>', 'NATS_CERT', 'the client certificate'],
  tlskey: ['--tlskey <file>', 'NATS_KEY', "the client certificate's key"],
  tlsca: ['--tlsca <file>', 'NATS_CA', 'the certificate authorities to trust'],
} as const;

type Flag = keyof typeof FLAGS;
type Given = Partial<Record<Flag, string>>;

const LOGIN_METHODS: readonly (readonly Flag[])[] = [['user', 'password'], ['token'], ['creds'], ['nkey']];

export function addConnectionFlags(program: Command): void {
  for (const [flags, variable, help] of Object.values(FLAGS)) program.addOption(new Option(flags, help).env(variable));
  program
    .option('--tlsfirst', 'start with the TLS handshake, for a server with handshake_first')
    .option('--inbox-prefix <prefix>', 'the prefix of reply subjects, for a user who may not subscribe to _INBOX')
    .option('--js-domain <domain>', "the JetStream domain that holds the service's streams")
    .option('--js-api-prefix <prefix>', "the prefix under which another account's JetStream API is imported");
}

/** Returns the `jetstream` option that the flags stand for. As in the `nats` CLI, they have no variables. */
export function addressOf(program: Command): JetStreamAddress | undefined {
  const { jsDomain: domain, jsApiPrefix: apiPrefix } = program.opts<{ jsDomain?: string; jsApiPrefix?: string }>();
  if (domain === undefined && apiPrefix === undefined) return undefined;
  if (domain !== undefined && apiPrefix !== undefined) usage('Give either --js-domain or --js-api-prefix.');
  const [problem] =
    domain === undefined ? checkApiPrefix(apiPrefix, '--js-api-prefix') : checkDomain(domain, '--js-domain');
  return problem ? usage(problem.replace(/`(--[\w-]+)`/, '$1')) : { domain, apiPrefix };
}

export function connectionOf(program: Command): NodeConnectionOptions {
  const { tlsfirst = false, inboxPrefix } = program.opts<{ tlsfirst?: boolean; inboxPrefix?: string }>();
  const given = givenFlags(program);
  const servers = given.server?.replace(/^[\s,]+|[\s,]+$/g, '');
  return { name: 'nest-jetstream CLI', servers, inboxPrefix, ...login(given), tls: tls(given, tlsfirst) };
}

function givenFlags(program: Command): Given {
  const values = program.opts<Given>();
  const isOnCommandLine = (flag: Flag): boolean => program.getOptionValueSource(flag) === 'cli';
  // An empty variable counts as not set. An empty flag is an error: `--server "$UNSET"` must not mean localhost.
  const flags = Object.keys(FLAGS) as Flag[];
  for (const flag of flags) if (isOnCommandLine(flag) && !values[flag]?.trim()) usage(`--${flag} is empty.`);
  // A login method on the command line overrides the other methods in the environment.
  const others = LOGIN_METHODS.filter((method) => !method.some(isOnCommandLine));
  const overridden = others.length < LOGIN_METHODS.length ? others.flat() : [];
  const used = flags.filter((flag) => values[flag]?.trim() && !overridden.includes(flag));
  return Object.fromEntries(used.map((flag) => [flag, values[flag]]));
}

function login(given: Given): NodeConnectionOptions {
  const { user, password, token, creds, nkey } = given;
  if (password && !user) usage(`${named('password')} needs ${named('user')}.`);
  if (user && token) usage(`Give either ${named('user')} or ${named('token')}.`);
  if (creds && nkey) usage(`Give either ${named('creds')} or ${named('nkey')}.`);
  const authenticator = creds ? fromKeyFile('creds', creds) : nkey ? fromKeyFile('nkey', nkey) : undefined;
  return { authenticator, ...(password ? { user, pass: password } : { token: token ?? user }) };
}

// The NATS client's own parser is not used, because it fails on Windows line endings and on a missing final newline.
function fromKeyFile(flag: 'creds' | 'nkey', path: string): Authenticator {
  const text = read(flag, path);
  const lacks = (what: string): never => usage(`The file of ${named(flag)} holds no ${what}.`);
  const seed = Buffer.from(/^\s*(SU[A-Z2-7]{56})\s*$/m.exec(text)?.[1] ?? lacks("user's nkey seed"));
  const authenticator =
    flag === 'nkey'
      ? nkeyAuthenticator(seed)
      : jwtAuthenticator(/^\s*(eyJ[\w-]+\.[\w-]+\.[\w-]+)\s*$/m.exec(text)?.[1] ?? lacks('user JWT'), seed);
  try {
    authenticator('');
  } catch (error) {
    lacks(`valid seed (${messageOf(error)})`);
  }
  return authenticator;
}

function tls(given: Given, handshakeFirst: boolean): NodeConnectionOptions['tls'] {
  if (!given.tlscert !== !given.tlskey) usage(`Give both ${named('tlscert')} and ${named('tlskey')}.`);
  const [cert, key, ca] = (['tlscert', 'tlskey', 'tlsca'] as const).map((flag) => {
    const text = given[flag] && read(flag, given[flag]);
    return text === undefined || text.includes('-----BEGIN ') ? text : usage(`The file of ${named(flag)} is not PEM.`);
  });
  if (!cert && !ca && !handshakeFirst) return undefined;
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    usage(`${named('tlscert')} and ${named('tlskey')} are not a certificate and its key: ${messageOf(error)}`);
  }
  return { cert, key, ca, handshakeFirst };
}

function read(flag: Flag, path: string): string {
  try {
    const bytes = readFileSync(path);
    // Windows PowerShell's `>` writes UTF-16. The decoder drops a byte order mark.
    return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8').decode(bytes);
  } catch (error) {
    // The message leaves out the path, because a user can easily pass the secret itself instead of its file.
    return usage(`${named(flag)} must be the path of a readable file (${(error as NodeJS.ErrnoException).code}).`);
  }
}

function named(flag: Flag): string {
  return `--${flag} (${FLAGS[flag][1]})`;
}
