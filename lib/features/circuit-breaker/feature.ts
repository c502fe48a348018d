import type { Context } from '../../core/context.js';
import type { ProgressTracker } from '../../core/progress/tracker.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Feature } from '../../core/runtime/feature.js';
import type { Workers } from '../../core/runtime/workers.js';
import type { ControlStore } from '../../core/storage/control-store.js';

export class CircuitBreakerFeature implements Feature {
  readonly gauges = [];

  constructor(
    readonly context: Context,
    readonly parts: { control: ControlStore; engine: Engine; progress: ProgressTracker; workers: Workers },
  ) {}
}
