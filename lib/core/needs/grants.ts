import type { NewStream } from '../../broker/broker.js';

/** A provisioner is a worker, or an operator, that also creates and updates what it needs. */
export type Role = 'worker' | 'operator' | 'provisioning worker' | 'provisioning operator';

/** Subjects that one kind of NATS user must be allowed to use. */
export interface Grant {
  readonly role: Role;
  readonly publish?: readonly string[];
  readonly subscribe?: readonly string[];
}

const STREAM_REQUESTS = {
  inspect: ['STREAM.INFO'],
  manage: ['STREAM.CREATE', 'STREAM.UPDATE'],
  read: ['STREAM.MSG.GET'],
  delete: ['STREAM.MSG.DELETE'],
  purge: ['STREAM.PURGE'],
  restart: ['STREAM.LEADER.STEPDOWN'],
  listConsumers: ['CONSUMER.LIST'],
};

const CONSUMER_SUBJECTS = {
  inspect: (path: string) => [`$JS.API.CONSUMER.INFO.${path}`],
  manage: (path: string) => [`$JS.API.CONSUMER.CREATE.${path}`, `$JS.API.CONSUMER.CREATE.${path}.>`],
  pull: (path: string) => [`$JS.API.CONSUMER.MSG.NEXT.${path}`, `$JS.ACK.${path}.>`],
  nak: (path: string) => [`$JS.ACK.${path}.>`],
  delete: (path: string) => [`$JS.API.CONSUMER.DELETE.${path}`],
  pause: (path: string) => [`$JS.API.CONSUMER.PAUSE.${path}`],
  reset: (path: string) => [`$JS.API.CONSUMER.RESET.${path}`],
};

export type StreamAction = keyof typeof STREAM_REQUESTS | 'write';
export type ConsumerAction = keyof typeof CONSUMER_SUBJECTS;
/** What each role may do. */
export type Access<Action> = Partial<Record<Role, readonly Action[]>>;

export function onStream({ name, subjects = [] }: NewStream, access: Access<StreamAction>): Grant[] {
  return toGrants(access, (action) =>
    action === 'write' ? subjects : STREAM_REQUESTS[action].map((request) => `$JS.API.${request}.${name}`),
  );
}

/** `consumer` may be `*`. */
export function onConsumer(stream: string, consumer: string, access: Access<ConsumerAction>): Grant[] {
  return toGrants(access, (action) => CONSUMER_SUBJECTS[action](`${stream}.${consumer}`));
}

/** Returns the grants for the API of another JetStream. */
export function behind(api: string | undefined, grants: readonly Grant[]): Grant[] {
  const move = (subject: string): string => subject.replace('$JS.API', () => api ?? '$JS.API');
  return grants.map(({ role, publish = [] }) => ({ role, publish: publish.map(move) }));
}

function toGrants<Action>(access: Access<Action>, subjectsOf: (action: Action) => readonly string[]): Grant[] {
  return Object.entries(access).map(([role, actions]) => ({
    role: role as Role,
    publish: actions.flatMap(subjectsOf),
  }));
}
