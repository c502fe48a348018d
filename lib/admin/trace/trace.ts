import type { Assembly } from '../../create-engine.js';
import type { Peers } from '../peers.js';
import type { TracePage, TraceQuery } from './types.js';

/** Returns what is wrong with the arguments of `trace`. */
export function traceProblems(_subject: string, _query: TraceQuery): string[] {
  return [];
}

export function trace(_assembly: Assembly, _peers: Peers, _subject: string, _query: TraceQuery): Promise<TracePage> {
  throw new Error('TODO');
}
