const skipping = { key: 'key', onExhausted: 'skip' };

/**
 * The service's handlers, by the name of their consumer. `share` is their part of the load, in percent. `root` is the
 * first token of their subjects, which selects the stream.
 */
exports.HANDLERS = {
  plain: { share: 64, root: 'jobs', options: { concurrency: 128 } },
  idempotent: { share: 4, root: 'jobs', options: { idempotency: { key: businessKey } } },
  ordered: { share: 5, root: 'jobs', options: { ordered: { ...skipping, partitions: 6 } } },
  'no-copy': { share: 3, root: 'jobs', options: { ordered: { ...skipping, copy: false } } },
  versioned: {
    share: 2,
    root: 'jobs',
    // Every version is published in the end, so no gap may be given up.
    options: { ordered: { ...skipping, partitions: 2, versioned: { gapTimeout: '10m' } } },
  },
  grouped: {
    share: 3,
    root: 'jobs',
    options: { group: { key: 'key', partitions: 3, concurrency: 2, rateLimit: { max: 20, per: 1000 } } },
  },
  breaker: { share: 2, root: 'jobs', options: { concurrency: 4, circuitBreaker: { failures: 3, probeAfter: 1000 } } },
  queue: { share: 4, root: 'queue', options: {} },
  'queue-ordered': { share: 2, root: 'queue', options: { ordered: { ...skipping, partitions: 2 } } },
  timer: { share: 2, root: 'timers', options: { idempotency: true } },
  transactional: { share: 2, root: 'jobs', options: { transactional: true, idempotency: { key: businessKey } } },
  staged: { share: 2, root: 'jobs', options: { transactional: 'staged' } },
  batch: { share: 2, root: 'jobs', options: { transactional: true, batch: { size: 20, wait: 100 }, concurrency: 2 } },
  ledger: {
    share: 3,
    root: 'jobs',
    options: { transactional: true, ordered: { key: 'key', partitions: 4, onExhausted: 'park' } },
  },
};

/** The cron handler ticks every second. It is retried until it commits, so that every tick must have a row. */
exports.CRON = {
  consumer: 'chaos-cron-tick',
  expression: '* * * * * *',
  options: { name: 'tick', missed: 'all', transactional: true, retry: { attempts: 1000 } },
};

/** Workers use these database adapters in turn. */
exports.ADAPTERS = ['pg', 'typeorm', 'prisma'];

// These times are short, so that faults last longer than they do. The ack wait is also the ordered handlers' lease time.
exports.ACK_WAIT = 4000;
exports.QUERY_TIMEOUT = 2000;
exports.STALL_AFTER = 5000;

/** How long the query of a job with `slowQuery` takes. */
exports.SLOW_QUERY = exports.QUERY_TIMEOUT + 500;

exports.ATTEMPTS = 5;
exports.SHUTDOWN_TIMEOUT = 25_000;

function businessKey(job) {
  return String(job.n);
}
