import type { Context } from '../../core/context.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import type { StreamOutline } from '../../core/needs/needs.js';
import type { Feature } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import { carrierFilter } from '../../core/topology/names.js';
import { overlaps } from '../../util/subject.js';
import { Schedules } from './schedules.js';

/** The publish options `delay` and `ttl`. */
export class SchedulingFeature implements Feature {
  readonly schedules: Schedules;

  constructor({ broker, clock, timings }: Context) {
    this.schedules = new Schedules(broker, clock, () => timings.timeOfDay());
  }

  checkRoute({ label, pattern }: Route, { config }: StreamOutline): void {
    const carriers = carrierFilter(config.name);
    if (config.retention !== 'workqueue' || !config.allow_msg_schedules || !overlaps(pattern.filter, carriers)) return;
    throw new JetStreamConfigurationError(
      `${label}: its subject ${pattern.template} also matches ${carriers}, so it would remove delayed messages from the work ` +
        `queue ${config.name} before they are due. Begin the subject with a token that is not a wildcard.`,
    );
  }
}
