import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { nkeys } from '@nats-io/transport-node';
import { onCleanup } from './cleanup';

type KeyPair = ReturnType<typeof nkeys.createUser>;

function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'nest-jetstream-keys-'));
  onCleanup(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function scratchFile(content: string | Uint8Array) {
  const file = join(scratchFolder(), 'a file');
  writeFileSync(file, content);
  return file;
}

/** The files of a new authority, and of a server and a client that it has signed. */
export function makeCertificates(serverNames = 'DNS:localhost,IP:127.0.0.1') {
  const folder = scratchFolder();
  const make = (name: string, ...more: string[]) => {
    const [certFile, keyFile] = [join(folder, `${name}.pem`), join(folder, `${name}.key`)];
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name}`;
    execFileSync('openssl', [...request.split(' '), '-out', certFile, '-keyout', keyFile, ...more], { stdio: 'pipe' });
    return { certFile, keyFile };
  };
  const { certFile: caFile, keyFile: caKey } = make('authority');
  const signed = ['-CA', caFile, '-CAkey', caKey, '-addext', 'basicConstraints=CA:FALSE'];
  const server = make('server', ...signed, '-addext', `subjectAltName=${serverNames}`);
  const config = (more = '') =>
    `tls { cert_file: "${server.certFile}", key_file: "${server.keyFile}", ca_file: "${caFile}", timeout: 10\n${more} }`;
  return { caFile, client: make('client', ...signed), config };
}

export function makeNkey() {
  const user = nkeys.createUser();
  return { seed: user.getSeed(), config: `authorization { users: [{ nkey: ${user.getPublicKey()} }] }` };
}

/** An operator with one account that has JetStream, and the creds file of a user of it, as `nsc` would make them. */
export function makeCreds(jetStreamLimits: object = { mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 }) {
  const [operator, system, account] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createAccount()];
  const user = nkeys.createUser();
  const unlimited = { subs: -1, data: -1, payload: -1 };
  const limits = { ...unlimited, conn: -1, ...jetStreamLimits };
  const config = `
    operator: "${jwt(operator, operator, { type: 'operator' })}"
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload {
      ${system.getPublicKey()}: "${jwt(operator, system, { type: 'account' })}"
      ${account.getPublicKey()}: "${jwt(operator, account, { type: 'account', limits })}"
    }`;
  const block = (title: string, body: string) => `-----BEGIN ${title}-----\n${body}\n------END ${title}------\n`;
  const creds = [
    block('NATS USER JWT', jwt(account, user, { type: 'user', ...unlimited })),
    block('USER NKEY SEED', Buffer.from(user.getSeed()).toString()),
  ].join('\n');
  return { config, creds };
}

function jwt(issuer: KeyPair, subject: KeyPair, nats: object) {
  const claims = { iat: 1, iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } };
  const body = [{ typ: 'JWT', alg: 'ed25519-nkey' }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'))
    .join('.');
  return `${body}.${Buffer.from(issuer.sign(Buffer.from(body))).toString('base64url')}`;
}
