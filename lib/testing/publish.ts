import type { PublishAck } from '../broker/broker.js';
import type { Outgoing } from '../features/publishing/outgoing.js';
import { failure } from '../features/publishing/sender.js';
import { refusalOf } from '../features/scheduling/refusals.js';
import { TimerChange } from '../features/scheduling/timer-change.js';
import type { Handling } from './handling.js';
import { isSamePosition } from './stand-ins.js';
import type { Recorded, TestConnection } from './test-connection.js';
import type { TestSystem } from './test-system.js';

/**
 * @internal Publishes as another service would, so no fault applies. Once all the resulting work has settled, it
 * returns the message's outcome in each running handler.
 */
export async function publish(system: TestSystem, own: TestConnection, message: Outgoing): Promise<Handling[]> {
  const { server } = own.broker;
  const { subject, id, data, headers } = message;
  const ack = message.timing ? await storeTimed(own, message) : server.store(subject, data, headers);
  const receivers = receiversOf(subject, system.connectionsTo(server));
  const happened = await system.observe(() => system.activity.waitUntilIdle());

  // The position is compared too, because a handler's codec may give the message another id.
  const positions = [ack, ...server.standIns.pairAt(ack)];
  const isThisMessage = (each: Handling): boolean =>
    each.id === id || positions.some((position) => isSamePosition(position, each));
  const outcomes = ack.duplicate ? [] : happened.filter(({ handling }) => isThisMessage(handling));
  const { stream, sequence } = ack;
  const status = ack.duplicate ? 'duplicate' : 'waiting';
  return receivers.map(({ handler, consumer, instances }) => {
    const undecided: Recorded = {
      connection: instances[0]!,
      handling: { handler, consumer, subject, id, stream, sequence, attempt: 1, status },
    };
    const isHere = ({ connection, handling }: Recorded): boolean =>
      handling.consumer === consumer && instances.includes(connection);
    return system.toResult(outcomes.findLast(isHere) ?? undecided);
  });
}

/** A handler that gets each message once, on any one of its instances. */
interface Receiver {
  readonly handler: string;
  readonly consumer: string;
  readonly instances: TestConnection[];
}

/** A service's instances share a consumer, except that each has its own for a broadcast. */
function receiversOf(subject: string, connections: readonly TestConnection[]): Receiver[] {
  const receivers: Receiver[] = [];
  for (const connection of connections) {
    const { assembly, broker } = connection;
    for (const { route, kind } of assembly.engine.handlers) {
      const { label: handler, consumer, pattern } = route;
      if (!pattern.matches(subject)) continue;
      const shared = receivers.find(
        (each) => each.consumer === consumer && each.instances[0]!.broker.service === broker.service,
      );
      if (shared && !kind.isPerInstance) shared.instances.push(connection);
      else receivers.push({ handler, consumer, instances: [connection] });
    }
  }
  return receivers;
}

async function storeTimed({ assembly, broker }: TestConnection, message: Outgoing): Promise<PublishAck> {
  const { schedules } = assembly.publishing;
  const { id, data, headers } = message;
  try {
    if (message.timing?.timer !== undefined) {
      const stored = await broker.withoutFaults(id, () => schedules.changeTimer(new TimerChange(message), Infinity));
      return { ...stored, duplicate: false };
    }
    return broker.server.store(await schedules.subjectFor(message), data, headers);
  } catch (error) {
    throw failure('refused', message, refusalOf(error), error);
  }
}
