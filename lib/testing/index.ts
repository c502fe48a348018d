export { createJetStreamContext, type JetStreamContextFields } from './context.js';
export type { Handling } from './handling.js';
export {
  type JetStreamHttpTestHarnessOptions,
  JetStreamTestHarness,
  type JetStreamTestHarnessOptions,
} from './harness.js';
export type { PublishedMessage } from './published.js';
