import { renameSync } from 'node:fs';
import { basename, delimiter, join, resolve } from 'node:path';
import { fromRoot } from '../support/paths.mjs';
import { withScratch } from '../support/scratch.mjs';
import { downloadDebianPackage, isDebian } from './debian.mjs';
import { downloadRelease, RELEASES } from './release.mjs';
import { atLeast, CURRENT, versionOf } from './versions.mjs';

const EXTENSION = process.platform === 'win32' ? '.exe' : '';

/** Resolves to a nats-server of the given release line: NATS_SERVER_BIN, else from PATH, else from the cache. */
export async function findServer({
  line = CURRENT,
  cache = fromRoot('.cache'),
  download = isDebian() ? downloadDebianPackage : downloadRelease,
} = {}) {
  const chosen = process.env.NATS_SERVER_BIN;
  // An older release line that is asked for by name takes priority over NATS_SERVER_BIN.
  if (chosen && line === CURRENT) return checkChosen(chosen);

  // A checkout can be shared with a container, so the cached file is named for its platform.
  const cached = join(cache, `nats-server-${line.name}-${process.platform}-${process.arch}${EXTENSION}`);
  const found = [...onPath(), cached].find((binary) => isOfLine(binary, line));
  if (found) return found;

  console.error(`Downloading nats-server ${line.description} into ${cache}`);
  try {
    await withScratch(cache, async (scratch) => {
      const binary = await download(line, scratch);
      const version = versionOf(binary);
      if (!line.accepts(version)) throw new Error(`the download is version ${version}`);
      renameSync(binary, cached);
    });
  } catch (cause) {
    throw new Error(howToInstall(line, cause), { cause });
  }
  return cached;
}

function checkChosen(chosen) {
  // The path is made absolute because the scripts' children may run in another folder.
  const binary = chosen === basename(chosen) ? chosen : resolve(chosen);
  try {
    const version = versionOf(binary);
    if (!atLeast(version, 2, 10)) throw new Error(`${binary} is version ${version}`);
  } catch (cause) {
    throw new Error(
      `NATS_SERVER_BIN cannot be used: ${cause.message}\nPoint it at nats-server 2.10 or newer, or unset it.`,
      { cause },
    );
  }
  return binary;
}

function onPath() {
  const folders = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  return folders.map((folder) => resolve(folder, `nats-server${EXTENSION}`));
}

function isOfLine(binary, line) {
  try {
    return line.accepts(versionOf(binary));
  } catch {
    return false;
  }
}

function howToInstall(line, cause) {
  return [
    `Could not get nats-server ${line.description}: ${cause.message}`,
    '',
    'Install it in one of these ways, then put it on PATH or set NATS_SERVER_BIN to the binary:',
    `  - unpack the archive for your platform from ${RELEASES}/tag/${line.release}`,
    `  - go install github.com/nats-io/nats-server/v2@${line.release}`,
    ...(line === CURRENT ? ['  - brew install nats-server'] : []),
  ].join('\n');
}
