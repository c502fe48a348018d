import type { Nats } from '../support/nats-server';
import { until } from '../support/wait';

export const streams = [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 }];

export function leaderOf({ jsm }: Pick<Nats, 'jsm'>, stream: string) {
  return until(async () => (await jsm.streams.info(stream).catch(() => undefined))?.cluster?.leader);
}

/** Has the stream's leader step down until one is elected that is wanted. */
export function elect(nats: Pick<Nats, 'nc' | 'jsm'>, stream: string, isWanted: (server: string) => boolean) {
  return until(async () => {
    const leader = await leaderOf(nats, stream);
    if (isWanted(leader)) return leader;
    await nats.nc.request(`$JS.API.STREAM.LEADER.STEPDOWN.${stream}`).catch(() => undefined);
    return undefined;
  }, 40_000);
}
