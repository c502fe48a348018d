import { join } from 'node:path';

export interface Build {
  name: string;
  /** Holds the package.json of a built package. */
  folder: string;
}

if (!process.env.RELEASE_BUILDS) throw new Error('Run these tests with `npm run test:compatibility`.');

export const releases: Build[] = JSON.parse(process.env.RELEASE_BUILDS);
export const current: Build = { name: 'the current code', folder: join(__dirname, '../../..') };
