import { JetStreamApiError } from '@nats-io/jetstream';
import { InvalidArgumentError, NoRespondersError, PermissionViolationError } from '@nats-io/transport-node';
import { toError } from '../../util/error-text.js';
import { BrokerError } from '../broker.js';

export interface ApiError {
  err_code?: number;
  description?: string;
}

// Temporary errors: no leader, a cluster not ready, an offline stream or consumer, too many requests, or a write in
// progress for the same subject or id.
const TEMPORARY_CODES = new Set([10004, 10008, 10009, 10118, 10119, 10158, 10163, 10164, 10167, 10194, 10195]);

export function fromApiError({ err_code: code, description }: ApiError): BrokerError {
  const failure = code !== undefined && TEMPORARY_CODES.has(code) ? 'unavailable' : 'refused';
  return new BrokerError(failure, description ?? 'unknown error', code);
}

/** Converts any error of the NATS client to a `BrokerError`. */
export function toBrokerError(thrown: unknown): BrokerError {
  if (thrown instanceof BrokerError) return thrown;
  for (let error = thrown; error; error = (error as Error).cause) {
    if (error instanceof JetStreamApiError) return fromApiError(error.apiError());
    if (error instanceof InvalidArgumentError) return new BrokerError('refused', error.message);
    if (error instanceof NoRespondersError)
      return new BrokerError('no-responders', `nothing answers on ${error.subject}`);
    if (error instanceof PermissionViolationError) {
      const action = error.operation === 'publish' ? 'publish' : 'subscribe';
      return new BrokerError('denied', `the NATS user lacks the permission to ${action} to ${error.subject}`);
    }
  }
  const { message } = toError(thrown);
  return new BrokerError('unavailable', message === 'timeout' ? 'the server did not answer in time' : message);
}
