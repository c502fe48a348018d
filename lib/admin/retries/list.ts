import type { Assembly } from '../../create-engine.js';
import type { RetryPage, RetryQuery } from './types.js';

export function retryQueryProblems(_query: RetryQuery): string[] {
  return [];
}

export function listRetries(_assembly: Assembly, _query: RetryQuery): Promise<RetryPage> {
  throw new Error('TODO');
}
