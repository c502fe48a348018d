import fc from 'fast-check';
import { SEED } from '../support/random';

fc.configureGlobal({ seed: SEED, numRuns: 200 });

export { fc };
