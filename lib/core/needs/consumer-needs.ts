import type { Broker, ConsumerState, NewStream } from '../../broker/broker.js';
import { messageOf } from '../../util/error-text.js';
import { JetStreamConfigurationError } from '../errors.js';
import {
  ackWindowOf,
  changeableConfig,
  checkBound,
  consumerChanges,
  type ConsumerPlan,
  startConfig,
} from '../topology/consumers.js';
import type { ConsumerNeed } from './needs.js';

/** Returns the need for a pull consumer on that stream. */
export function pullConsumerNeed(broker: Broker, plan: ConsumerPlan, stream: NewStream, purpose: string): ConsumerNeed {
  const { startAt = 'first' } = plan.options;
  const ackWindow = ackWindowOf(plan, stream);
  const start = startAt === 'new' ? { deliver_policy: 'new' as const } : startConfig(startAt);
  const differences = async (present: ConsumerState): Promise<string[]> => {
    try {
      if (!plan.options.bind)
        return consumerChanges(plan, present, await fittedWindow(broker, plan, ackWindow, present));
      checkBound(plan, present);
      return [];
    } catch (error) {
      if (!(error instanceof JetStreamConfigurationError)) throw error;
      return [messageOf(error)];
    }
  };
  const config = { ...changeableConfig(plan, stream, ackWindow), ack_policy: 'explicit' as const, ...start };
  return { stream: plan.stream, config, purpose, plan, differences };
}

/** Returns the ack window that the consumer should have. A default one may have been lowered to the server's limit. */
async function fittedWindow(
  broker: Broker,
  plan: ConsumerPlan,
  wanted: number,
  { config }: ConsumerState,
): Promise<number> {
  if (plan.options.maxAckPending !== undefined || config.max_ack_pending === wanted) return wanted;
  return broker.mayProvision ? Math.min(wanted, await broker.limits.ackWindow(plan.stream)) : config.max_ack_pending!;
}
