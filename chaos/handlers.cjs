/** The service's handlers, by the name of their consumer. `share` is their part of the load, in percent. */
exports.HANDLERS = {
  plain: { share: 76, options: { concurrency: 128 } },
  idempotent: { share: 5, options: { idempotency: { key: businessKey } } },
  ordered: { share: 8, options: { ordered: { key: 'key', partitions: 6, onExhausted: 'skip' } } },
  'no-copy': { share: 4, options: { ordered: { key: 'key', copy: false, onExhausted: 'skip' } } },
  transactional: { share: 2, options: { transactional: true, idempotency: { key: businessKey } } },
  staged: { share: 2, options: { transactional: 'staged' } },
  ledger: { share: 3, options: { transactional: true, ordered: { key: 'key', partitions: 4, onExhausted: 'park' } } },
};

/** The ack wait is also the lease time of the ordered handlers. It is short, so that faults last longer than it. */
exports.ACK_WAIT = 4000;
exports.SHUTDOWN_TIMEOUT = 25_000;

function businessKey(job) {
  return String(job.n);
}
