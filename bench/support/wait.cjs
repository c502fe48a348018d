const { setTimeout: sleep } = require('node:timers/promises');

const TIMEOUT = 300_000;

/** Polls until the condition is true. A short interval measures more exactly, but takes CPU time from the contender. */
exports.until = async function until(condition, interval = 50) {
  for (const deadline = performance.now() + TIMEOUT; !(await condition()); await sleep(interval)) {
    if (performance.now() > deadline) throw new Error(`Timed out waiting for: ${condition}`);
  }
};
