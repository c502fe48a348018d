import { mapBounded } from '../../util/map-bounded.js';
import type { Context } from '../context.js';
import { JetStreamConfigurationError, refuseIfAny } from '../errors.js';
import { type Capacity, checkCapacity } from '../needs/capacity.js';
import { describeDifference, type Difference, findDifferences } from '../needs/differences.js';
import type { Needs } from '../needs/needs.js';
import { fitSubscriptions } from '../needs/subscriptions.js';
import { STEPS_AT_ONCE } from '../topology/step.js';
import type { Route } from './route.js';
import type { ServiceNeeds } from './service-needs.js';

/** A cluster counts a stream or a consumer a moment before it can show it. */
const RECOUNT_PAUSE = 500;

/** How the server differs from what the service needs. */
export interface Plan {
  readonly differences: Difference[];
  /** What stands in the way of creating it: a handler with no stream, or a limit. */
  readonly problems: string[];
}

/** Compares the service's needs with the server before anything is created. It changes nothing. */
export class Preflight {
  private readonly logged = new Set<string>();

  constructor(
    private readonly context: Context,
    readonly needs: ServiceNeeds,
  ) {}

  /** Describes the needs of the routes that have a stream, and returns a problem for each of the others. */
  async describe(routes: readonly Route[]): Promise<{ needs: Needs; problems: string[] }> {
    const placed = await mapBounded(routes, (route) => this.needs.placeOnServer(route), STEPS_AT_ONCE);
    return {
      needs: await this.needs.describe(placed.filter((each) => typeof each !== 'string')),
      problems: placed.filter((each) => typeof each === 'string'),
    };
  }

  async plan(routes: readonly Route[]): Promise<Plan> {
    const { broker } = this.context;
    const { needs, problems } = await this.describe(routes);
    const differences = await findDifferences(broker, needs);
    if (differences.length === 0 || !broker.mayProvision) return { differences, problems };
    const capacity = await checkCapacity(broker, withNothingOnDemand(needs));
    return { differences, problems: [...problems, ...capacity.problems] };
  }

  /** @throws JetStreamConfigurationError with all that is missing or different. */
  async verify(routes: readonly Route[]): Promise<void> {
    const { differences, problems } = await this.plan(routes);
    const lines = [...problems, ...differences.map(describeDifference)];
    if (lines.length === 0) return;
    throw new JetStreamConfigurationError(
      `\`provision\` is 'verify', and NATS is not as the service ${this.context.settings.service} needs it:\n` +
        `- ${lines.join('\n- ')}\nRun \`nest-jetstream apply --module <file>\` with an administrator's credentials.`,
    );
  }

  /**
   * Returns the needs, fitted to the account's limits. `runsHere` is false if another process will run the handlers.
   *
   * @throws JetStreamConfigurationError if they cannot fit.
   */
  async fit(needs: Needs, runsHere: boolean): Promise<Needs> {
    const { broker, notifier } = this.context;
    const capacity = broker.mayProvision ? await this.checkCapacity(needs) : undefined;
    const checks = [capacity, runsHere ? await fitSubscriptions(broker, needs) : undefined];
    refuseIfAny(checks.flatMap((check) => check?.problems ?? []));
    for (const line of checks.flatMap((check) => check?.warnings ?? [])) {
      if (!this.logged.has(line)) notifier.log('warn', line);
      this.logged.add(line);
    }
    return capacity?.fitted ?? needs;
  }

  private async checkCapacity(needs: Needs): Promise<Capacity> {
    const { broker, timings } = this.context;
    const capacity = await checkCapacity(broker, needs);
    if (capacity.problems.length === 0) return capacity;
    await timings.pause(RECOUNT_PAUSE);
    return checkCapacity(broker, needs);
  }
}

export function withNothingOnDemand({ streams, consumers, grants }: Needs): Needs {
  return {
    streams: streams.map((need) => ({ ...need, isOnDemand: false })),
    consumers: consumers.map((need) => ({ ...need, isOnDemand: false })),
    grants,
  };
}
