import type { Route } from '../core/runtime/route.js';
import type { Assembly } from '../create-engine.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import type { Handling } from './handling.js';
import type { HarnessBroker } from './harness-broker.js';

/** One connection of an application under test. */
export interface TestConnection {
  readonly name: string | undefined;
  readonly assembly: Assembly;
  readonly broker: HarnessBroker;
  readonly routes: readonly Route[];
  deadLetters: DeadLetter[];
}

/** An outcome, and the connection on which it happened. */
export interface Recorded {
  readonly connection: TestConnection;
  readonly handling: Handling;
}
