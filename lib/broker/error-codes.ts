import { BrokerError, type BrokerFailure } from './broker-error.js';

/** The server's error codes that the transport acts on. */
export const ApiCode = {
  accountFull: 10002,
  noSuitablePeers: 10005,
  temporarilyUnavailable: 10008,
  consumerNotFound: 10014,
  serverFull: 10023,
  memoryNotReservable: 10028,
  messageNotFound: 10037,
  notEnabledForAccount: 10039,
  sequenceNotFound: 10043,
  storageNotReservable: 10047,
  messageTooLarge: 10054,
  messageDeleteFailed: 10057,
  streamNameInUse: 10058,
  streamNotFound: 10059,
  subjectsOverlap: 10065,
  wrongLastSequence: 10071,
  storeFailed: 10077,
  headersTooLarge: 10097,
  maxBytesRequired: 10113,
  ackWindowTooLarge: 10121,
  maxBytesTooLarge: 10122,
  duplicateIdInFlight: 10158,
  wrongLastSequenceInFlight: 10164,
} as const;

export function failedWith(error: unknown, ...causes: (BrokerFailure | number)[]): error is BrokerError {
  return error instanceof BrokerError && causes.some((cause) => cause === error.failure || cause === error.code);
}

/** Returns true if a write was refused because the server or the account is out of storage. */
export function isStorageFull(error: unknown): error is BrokerError {
  return failedWith(error, ApiCode.serverFull, ApiCode.accountFull);
}

/** Returns true if a cluster found too few servers for a stream, and that is one of its reasons. */
export function isUnplaceable(error: unknown, reason: 'insufficient storage' | 'peer offline'): boolean {
  return failedWith(error, ApiCode.noSuitablePeers) && error.message.includes(reason);
}

/** Returns the work's result, or `undefined` if it fails with one of those codes. */
export async function unless<T>(codes: number[], work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (failedWith(error, ...codes)) return undefined;
    throw error;
  }
}
