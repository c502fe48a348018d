import { setTimeout as sleep } from 'node:timers/promises';
import { JetStreamPublisher, JetStreamServer } from 'nest-jetstream';

const DEAD_LETTERS = 'njs1-dead-chaos';
const leaked = [];

/**
 * Each break violates a guarantee on purpose, in a worker or from the driver. The checks in its `caughtBy` must detect
 * it, with graceful restarts as the only fault.
 */
export const BREAKS = {
  'ack-unhandled': {
    caughtBy: ['handled'],
    worker: {
      options: (options) => ({
        ...options,
        interceptors: [{ intercept: async ({ sequence }, next) => (sequence % 100 ? next() : { kind: 'ack' }) }],
      }),
    },
  },
  'lose-message': {
    caughtBy: ['stored'],
    driver: { afterDrain: ({ observer }) => observer.jsm.streams.deleteMessage('JOBS', 10) },
  },
  'second-letter': {
    caughtBy: ['letters'],
    driver: {
      async afterDrain({ observer }) {
        const deadLetter = await observer.jsm.streams.getMessage(DEAD_LETTERS, { last_by_subj: '_NJS1.dead.chaos.>' });
        await observer.nc.request(`${deadLetter.subject}0`, deadLetter.data);
      },
    },
  },
  'write-outside': {
    caughtBy: ['effects'],
    worker: { write: ({ pool }, row) => pool.query('insert into effects (n, run) values ($1, $2)', row) },
  },
  'publish-outside': {
    caughtBy: ['outbox'],
    worker: {
      send: ({ modules }, subject, data) => modules.get(JetStreamPublisher, { strict: false }).publish(subject, data),
    },
  },
  unordered: {
    caughtBy: ['order', 'effect-order'],
    worker: { options: (options) => ({ ...options, ordered: undefined }) },
  },
  'exit-at-once': { caughtBy: ['once'], worker: { started: () => {} } },
  'stay-paused': {
    caughtBy: ['drained'],
    driver: { underLoad: ({ observer }) => sleep(2000).then(() => observer.admin.pause('idempotent')) },
  },
  'one-replica': {
    caughtBy: ['replicas'],
    driver: { afterDrain: ({ observer }) => observer.jsm.streams.update(DEAD_LETTERS, { num_replicas: 1 }) },
  },
  'bypass-proxy': {
    caughtBy: ['exercised'],
    driver: { beforeStart: ({ publisher, servers }) => (publisher.addresses.servers = [servers[0].url]) },
  },
  crash: {
    caughtBy: ['alive'],
    worker: { listening: (_, name) => name.endsWith('.1') && setTimeout(() => process.exit(1), 3000) },
  },
  leak: {
    caughtBy: ['flat-heap', 'flat-timers', 'flat-subscriptions'],
    settings: { soak: true, seconds: 40, rate: 300, faults: ['delay'] },
    worker: {
      listening: (app) =>
        setInterval(() => {
          leaked.push(new Array(20_000).fill(0.5));
          setTimeout(() => {}, 3_600_000);
          app.get(JetStreamServer).unwrap().subscribe('leak');
        }, 100),
    },
  },
};
