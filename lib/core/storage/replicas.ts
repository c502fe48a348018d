import { type Broker, failedWith } from '../../broker/broker.js';

interface Parts {
  readonly broker: Broker;
  readonly notifier: { log(level: 'warn', message: string): void };
}

/**
 * Raises the replicas of a stream if it exists. A refusal only logs a warning, as a worker need not have that
 * permission.
 */
export async function raiseReplicasOrWarn({ broker, notifier }: Parts, name: string, replicas: number): Promise<void> {
  const present = replicas > 1 && (await broker.stream(name))?.config.num_replicas;
  if (!present || present >= replicas) return;
  try {
    await broker.updateStream({ name, num_replicas: replicas });
  } catch (error) {
    if (!failedWith(error, 'denied', 'refused')) throw error;
    const fix = `Run \`nats stream edit ${name} --replicas ${replicas}\`.`;
    notifier.log(
      'warn',
      `Stream ${name} has ${present} replica(s), and could not be given more: ${error.message}. ${fix}`,
    );
  }
}
