import { setTimeout as sleep } from 'node:timers/promises';
import { JetStreamPublisher, JetStreamServer } from 'nest-jetstream';
import { CRON } from './handlers.cjs';

const DEAD_LETTERS = 'njs1-dead-chaos';
const leaked = [];

/** Returns a worker whose handlers have this delivery interceptor. */
const intercepting = (intercept) => ({ options: (options) => ({ ...options, interceptors: [{ intercept }] }) });
/** Returns a worker whose handlers with that option get another value for it. */
const changing = (name, change) => ({
  options: (options) => (options[name] ? { ...options, [name]: change(options[name]) } : options),
});

/**
 * Each break violates a guarantee on purpose, in a worker, in the publisher or from the driver. The checks in its
 * `caughtBy` must detect it. Graceful restarts are the only fault, unless its `settings` name others.
 */
export const BREAKS = {
  'ack-unhandled': {
    caughtBy: ['handled'],
    worker: intercepting(async ({ sequence }, next) => (sequence % 100 ? next() : { kind: 'ack' })),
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
    worker: { writeIn: ({ client }) => client },
  },
  'publish-outside': {
    caughtBy: ['outbox'],
    worker: {
      send: ({ modules }, subject, data) => modules.get(JetStreamPublisher, { strict: false }).publish(subject, data),
    },
  },
  unordered: {
    caughtBy: ['order', 'effect-order'],
    worker: changing('ordered', () => undefined),
  },
  unversioned: { caughtBy: ['order'], worker: changing('ordered', (ordered) => ({ ...ordered, versioned: false })) },
  'strand-message': {
    caughtBy: ['emptied'],
    driver: { afterDrain: ({ observer }) => observer.nc.request('queue.nobody.k1', '{}') },
  },
  'truncate-payload': {
    caughtBy: ['intact'],
    publisher(publisher) {
      const publish = publisher.publish.bind(publisher);
      publisher.publish = (subject, job, options) =>
        publish(subject, { ...job, padding: job.padding?.slice(1) }, options);
    },
  },
  'skip-cancel': { caughtBy: ['timers'], publisher: (publisher) => (publisher.cancel = async () => true) },
  'miss-ticks': {
    caughtBy: ['cron'],
    worker: changing('missed', () => 'latest'),
    driver: { underLoad: ({ observer }) => pauseFor(4000, CRON.consumer, observer) },
  },
  'no-group-limits': {
    caughtBy: ['group-concurrency', 'group-rate'],
    worker: changing('group', ({ key, partitions }) => ({ key, partitions })),
    driver: { underLoad: ({ observer }) => pauseFor(6000, 'grouped', observer) },
  },
  'no-breaker': {
    caughtBy: ['breaker'],
    settings: { seconds: 25, faults: ['provider-outage'] },
    worker: changing('circuitBreaker', () => false),
  },
  'slow-health': {
    caughtBy: ['health'],
    settings: { seconds: 40, rate: 300, faults: ['database-read-only'] },
    worker: { stallAfter: '20s' },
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
          leaked.push(new Array(1000).fill(0.5));
          setTimeout(() => {}, 3_600_000);
          app.get(JetStreamServer).unwrap().subscribe('leak');
        }, 100),
    },
  },
};

async function pauseFor(millis, consumer, { admin }) {
  await admin.pause(consumer);
  await sleep(millis);
  await admin.resume(consumer);
}
