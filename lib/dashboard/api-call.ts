import type { IncomingMessage, ServerResponse } from 'node:http';
import { clip } from '../util/text.js';

/** A request to `api/<route>` from someone who is allowed to use the dashboard. */
export interface ApiCall {
  readonly route: string;
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** The operator's id, for the log. */
  readonly user?: string | undefined;
  readonly forwardedHost?: string | undefined;
}

/** Names the caller in a log line. */
export function byUser({ user }: ApiCall): string {
  return user === undefined ? '' : ` by the user ${short(user)}`;
}

/** Each string is cut, so that a long key cannot push the user and the result out of a log line. */
export function short(value: unknown): string {
  return JSON.stringify(value, (_, each: unknown) => (typeof each === 'string' ? clip(each, 200) : each));
}
