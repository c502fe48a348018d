import { capture } from '../support/process.mjs';

/** The newest features need this release line, so the scripts use it by default. */
export const CURRENT = {
  name: 'current',
  description: '2.14 or newer',
  accepts: (version) => atLeast(version, 2, 14),
  debianSuite: 'sid',
  release: 'v2.14.5',
};

/** The oldest release line that the library supports. */
export const OLDEST = {
  name: '2.10',
  description: '2.10',
  accepts: (version) => version.startsWith('2.10.'),
  debianSuite: 'trixie',
  release: 'v2.10.29',
};

/** Asks a binary for its version, such as '2.14.5'. Throws if it does not run or is something else. */
export function versionOf(binary) {
  const output = capture(binary, ['--version'], { timeout: 30_000 });
  const version = /nats-server\D*(\d+\.\d+\.\d+)/.exec(output)?.[1];
  if (!version) throw new Error(`${binary} is not a nats-server`);
  return version;
}

export function atLeast(version, major, minor) {
  const [actualMajor, actualMinor] = version.split('.').map(Number);
  return actualMajor > major || (actualMajor === major && actualMinor >= minor);
}
