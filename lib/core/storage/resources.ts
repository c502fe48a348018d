import type { NewStream } from '../../broker/broker.js';
import type { Context } from '../context.js';
import { checkPermissions } from '../topology/permissions.js';
import type { OwnStream } from './own-stream.js';
import { raiseReplicasOrWarn } from './replicas.js';

/** A stream or bucket that the service keeps for itself, and the permissions that a worker needs for it. */
export interface Resource {
  readonly stream: OwnStream;
  /** Examples of the subjects that a worker publishes to. */
  readonly subjects: readonly string[];
  /** True if the stream is created on first use. Start-up then only raises its replicas. */
  readonly isOnDemand?: boolean;
  /** The shortest time for which the stream must keep messages, in nanoseconds. */
  readonly maxAge?: number;
  /** Limits that replace the stream's current ones. Without them, it keeps whatever an operator has set. */
  readonly limits?: Omit<NewStream, 'name'> | undefined;
}

/** Creates or updates the streams, and checks their permissions and `otherSubjects`. `label` names the owner in errors. */
export async function applyResources(
  context: Context,
  label: string,
  resources: readonly Resource[],
  replicas: number,
  otherSubjects: readonly string[] = [],
): Promise<void> {
  for (const { stream, maxAge, limits } of resources.filter(({ isOnDemand }) => !isOnDemand)) {
    await stream.ensure({ num_replicas: replicas, ...(maxAge && { max_age: maxAge }) });
    if (limits) await stream.limit(limits);
  }
  await checkPermissions(context.broker, label, [...otherSubjects, ...resources.flatMap(({ subjects }) => subjects)]);
  for (const { stream } of resources.filter(({ isOnDemand }) => isOnDemand)) {
    await raiseReplicasOrWarn(context, stream.name, replicas);
  }
}
