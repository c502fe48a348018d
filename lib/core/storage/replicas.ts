import { type Broker, failedWith, type StreamConfig } from '../../broker/broker.js';

interface Parts {
  readonly broker: Broker;
  readonly notifier: { log(level: 'warn', message: string): void };
}

/** Raises the stream's replicas to this count. It never lowers them, because an operator may have asked for more. */
export async function raiseReplicas(
  broker: Broker,
  { name, num_replicas: present }: Pick<StreamConfig, 'name' | 'num_replicas'>,
  replicas: number,
): Promise<void> {
  if (present < replicas) await broker.updateStream({ name, num_replicas: replicas });
}

/**
 * Raises the replicas of a stream if it exists. A refusal only logs a warning, as a worker need not have that
 * permission.
 */
export async function raiseReplicasOrWarn({ broker, notifier }: Parts, name: string, replicas: number): Promise<void> {
  const present = replicas > 1 && (await broker.stream(name))?.config.num_replicas;
  if (!present) return;
  try {
    await raiseReplicas(broker, { name, num_replicas: present }, replicas);
  } catch (error) {
    if (!failedWith(error, 'denied', 'refused')) throw error;
    const fix = `Run \`nats stream edit ${name} --replicas ${replicas}\`.`;
    notifier.log(
      'warn',
      `Stream ${name} has ${present} replica(s), and could not be given more: ${error.message}. ${fix}`,
    );
  }
}
