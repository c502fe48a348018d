import { createHash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { capture } from '../support/process.mjs';

export const RELEASES = 'https://github.com/nats-io/nats-server/releases';

// Releases use Go's names. Names that are not listed are the same in Node.
const GO_NAMES = { win32: 'windows', x64: 'amd64', ia32: '386', arm: 'arm7', ppc64: 'ppc64le' };

// The tar that comes with Windows reads zip files; Git's, often first on PATH, does not.
const TAR = process.platform === 'win32' ? join(process.env.SystemRoot, 'System32', 'tar.exe') : 'tar';

/** Unpacks the official release into `folder`, once its checksum matches, and returns the binary's path. */
export async function downloadRelease(
  line,
  folder,
  { releases = RELEASES, platform = process.platform, arch = process.arch } = {},
) {
  const windows = platform === 'win32';
  const name = `nats-server-${line.release}-${GO_NAMES[platform] ?? platform}-${GO_NAMES[arch] ?? arch}`;
  const asset = `${name}.${windows ? 'zip' : 'tar.gz'}`;
  const base = `${releases}/download/${line.release}`;

  const published = checksumOf(asset, String(await get(`${base}/SHA256SUMS`)));
  if (!published) throw new Error(`release ${line.release} has no ${asset}`);
  const archive = await get(`${base}/${asset}`);
  const actual = createHash('sha256').update(archive).digest('hex');
  if (actual !== published) {
    throw new Error(`${asset} has the checksum ${actual}, but ${published} was published`);
  }

  writeFileSync(join(folder, asset), archive);
  capture(TAR, ['-xf', asset], { cwd: folder });
  return join(folder, name, windows ? 'nats-server.exe' : 'nats-server');
}

function checksumOf(asset, sums) {
  const rows = sums.split('\n').map((row) => row.trim().split(/\s+/));
  return rows.find(([, file]) => file === asset)?.[0];
}

async function get(url) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(300_000) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  } catch (error) {
    // fetch says only "fetch failed", and keeps the reason in its cause.
    throw new Error(`${url}: ${error.cause?.message || error.message}`, { cause: error });
  }
}
