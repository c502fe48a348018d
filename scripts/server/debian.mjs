import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { capture } from '../support/process.mjs';

const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';
const SUITE_ALIASES = ['oldstable', 'stable', 'testing', 'unstable', 'sid'];

export const isDebian = () => osRelease('ID') === 'debian';

/**
 * Unpacks Debian's package into `folder` and returns the binary's path. apt checks the signatures, but
 * keeps all of its state in that folder, so this needs no root and changes nothing on the system.
 */
export function downloadDebianPackage(line, folder) {
  const config = writeAptConfig(folder, `deb [signed-by=${KEYRING}] ${archive()} ${line.debianSuite} main`);
  capture('apt-get', ['-c', config, 'update'], { cwd: folder });
  capture('apt-get', ['-c', config, 'download', 'nats-server'], { cwd: folder });

  const deb = readdirSync(folder).find((file) => file.endsWith('.deb'));
  capture('dpkg-deb', ['-x', deb, 'unpacked'], { cwd: folder });
  const binary = ['sbin', 'bin'].map((bin) => join(folder, 'unpacked/usr', bin, 'nats-server')).find(existsSync);
  if (!binary) throw new Error(`${deb} holds no nats-server`);
  return binary;
}

/** Returns the mirror that this system already uses. `--no-release-info` lists it before any `apt-get update`. */
function archive() {
  const suites = [osRelease('VERSION_CODENAME'), ...SUITE_ALIASES];
  const format = '$(REPO_URI) $(RELEASE) $(COMPONENT)';
  const uris = capture('apt-get', ['indextargets', '--no-release-info', '--format', format])
    .split('\n')
    .map((row) => row.split(' '))
    .filter(([, suite, component]) => component === 'main' && suites.includes(suite))
    .map(([uri]) => uri);
  // Vendors' repositories reuse Debian's suite names, but rarely its usual path.
  const uri = uris.find((candidate) => /^\w+:\/\/[^/]+\/debian\/$/.test(candidate)) ?? uris[0];
  if (!uri) throw new Error("apt's sources name no Debian archive");
  return uri;
}

function writeAptConfig(folder, source) {
  mkdirSync(join(folder, 'lists/partial'), { recursive: true });
  writeFileSync(join(folder, 'sources.list'), `${source}\n`);
  writeFileSync(join(folder, 'empty'), '');
  const config = join(folder, 'apt.conf');
  writeFileSync(
    config,
    `Dir::Etc::sourcelist "${folder}/sources.list";
     Dir::Etc::sourceparts "-";
     Dir::Etc::preferences "${folder}/empty";
     Dir::Etc::preferencesparts "-";
     Dir::State::lists "${folder}/lists";
     Dir::State::status "${folder}/empty";
     Dir::Cache "${folder}";
     Acquire::Languages "none";
     Acquire::Retries "3";
     APT::Update::Error-Mode "any";
     #clear APT::Default-Release;
     // The system's hooks would clean or refresh the system's own caches.
     #clear APT::Update::Pre-Invoke;
     #clear APT::Update::Post-Invoke;
     #clear APT::Update::Post-Invoke-Success;
    `,
  );
  return config;
}

function osRelease(field) {
  if (!existsSync('/etc/os-release')) return undefined;
  return new RegExp(`^${field}="?([^"\n]*)`, 'm').exec(readFileSync('/etc/os-release', 'utf8'))?.[1];
}
