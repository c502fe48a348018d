const { default: Sequencer } = require('@jest/test-sequencer');

/** With no timings yet, Jest starts the largest files first. This one is small, and waits for over a minute. */
const SLOWEST = /outage\.slow\.spec\.ts$/;

module.exports = class SlowestFirst extends Sequencer {
  async sort(tests) {
    const sorted = await super.sort(tests);
    return sorted.toSorted((a, b) => SLOWEST.test(b.path) - SLOWEST.test(a.path));
  }
};
