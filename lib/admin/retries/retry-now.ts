import type { Assembly } from '../../create-engine.js';

export function retryNow(_assembly: Assembly, _consumer: string, _sequence: number): Promise<boolean> {
  throw new Error('TODO');
}
