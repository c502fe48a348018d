import type { Context } from '../../core/context.js';
import type { SourceStore } from './records.js';

/** The dependencies of this feature. */
export interface SourcingContext extends Context {
  readonly sources: SourceStore;
}
