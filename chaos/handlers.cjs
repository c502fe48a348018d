/** The service's handlers, by the name of their consumer. `share` is their part of the load, in percent. */
exports.HANDLERS = {
  plain: { share: 58, options: { concurrency: 128 } },
  idempotent: { share: 8, options: { idempotency: { key: businessKey } } },
  ordered: { share: 18, options: { ordered: { key: 'key', partitions: 6, onExhausted: 'skip' } } },
  transactional: { share: 6, options: { transactional: true, idempotency: { key: businessKey } } },
  staged: { share: 5, options: { transactional: 'staged' } },
  ledger: { share: 5, options: { transactional: true, ordered: { key: 'key', partitions: 4, onExhausted: 'park' } } },
};

/** Also the lease of the ordered handlers. It is short, so that faults outlast it. */
exports.ACK_WAIT = 4000;
exports.SHUTDOWN_TIMEOUT = 25_000;

function businessKey(job) {
  return String(job.n);
}
