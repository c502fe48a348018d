// The faults that the documented guarantees name as causes, by what they take away.
exports.WORKER_LOSS_FAULTS = ['worker-kill', 'worker-stop', 'blackhole'];
exports.SERVER_RESTART_FAULTS = ['server-kill', 'server-term', 'cluster-kill'];
exports.SERVER_LOSS_FAULTS = [...exports.SERVER_RESTART_FAULTS, 'server-stop', 'route-cut', 'route-blackhole'];
exports.DATABASE_LOSS_FAULTS = [
  'database-restart',
  'database-cut',
  'database-blackhole',
  'database-lock',
  'database-read-only',
];

/** Leader elections may continue for this long after a server is back. */
exports.ELECTION_TIME = 10_000;
