import type { Context } from '../../core/context.js';
import type { SourceStore } from './records.js';

/** What the files of this feature use. */
export interface SourcingContext extends Context {
  readonly sources: SourceStore;
}
