import type { Step } from '../../core/delivery/pipeline.js';
import type { Feature, FeatureGauge, PipelinePart } from '../../core/runtime/feature.js';
import { DEFAULT_CONCURRENCY, type Route } from '../../core/runtime/route.js';
import { toMillis } from '../../util/duration.js';
import type { OrderingContext } from '../ordering/context.js';
import type { CreateQueues } from '../ordering/partition-queues.js';
import { type GroupPolicy, GroupQueues } from './group-queues.js';
import { GroupKind } from './kind.js';
import type { GroupOptions } from './options.js';
import { RateRecords } from './rate-records.js';
import { readBacklog } from './status.js';
import { Turns } from './turns.js';

type GroupRoute = Route<{ group?: GroupOptions | false }>;

/** The handler option `group`: each key has limits of its own, and the keys are served in turn. */
export class GroupFeature implements Feature {
  readonly kind: GroupKind;
  readonly gauges: FeatureGauge[] = [
    {
      name: 'group.backlog',
      description: "Messages that wait in their groups' backlogs",
      unit: '{message}',
      read: () => Promise.all([...this.handlers.keys()].map((consumer) => this.backlogOf(consumer))),
    },
  ];
  /** For each handler that has started, the latest queues of each partition that this process has run. */
  private readonly handlers = new Map<string, GroupQueues[]>();

  constructor(private readonly context: OrderingContext) {
    this.kind = new GroupKind(context, (route) => this.queuesOf(route));
  }

  pipeline({ consumer, options: { group } }: GroupRoute): PipelinePart | undefined {
    if (!group || !group.rateLimit) return undefined;
    const rateLimitCharge: Step = {
      intercept: (held, next) => {
        const { key, partition } = held.ordering!;
        return this.handlers.get(consumer)![partition]!.groupOf(key).charge(held, next);
      },
    };
    return { steps: { rateLimitCharge } };
  }

  private queuesOf({ consumer, options }: GroupRoute): CreateQueues {
    const slots = options.concurrency ?? DEFAULT_CONCURRENCY;
    const { concurrency = slots, rateLimit } = options.group as GroupOptions;
    const rate = rateLimit ? { max: rateLimit.max, per: toMillis(rateLimit.per) } : undefined;
    const policy: GroupPolicy = { turns: new Turns(slots), concurrency: Math.min(concurrency, slots), rate };
    const partitions: GroupQueues[] = [];
    this.handlers.set(consumer, partitions);
    return (parts) => {
      const records = new RateRecords(this.context, parts, consumer, rate?.per ?? 0);
      return (partitions[parts.partition] = new GroupQueues(parts, policy, records));
    };
  }

  private async backlogOf(consumer: string): Promise<{ consumer: string; value: number }> {
    return { consumer, value: (await readBacklog(this.context, consumer)).messages };
  }
}
