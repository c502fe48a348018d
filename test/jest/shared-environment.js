const { AsyncLocalStorage } = require('node:async_hooks');
const { runInContext } = require('node:vm');
const { TestEnvironment } = require('jest-environment-node');

/** Nothing replaces these. Fake timers replace `Date`, and the CloudEvents SDK replaces `JSON`. */
const BUILT_INS = 'Array Error Map Math Number Object Promise Reflect Set String Symbol Uint8Array WeakMap'.split(' ');

/** What Jest keeps on the global object for one test file. */
const FILE_STATE = /^(EVENT_HANDLERS|JEST_STATE_SYMBOL|TEST_TIMEOUT_SYMBOL)$/;

/**
 * Before Node 24, each AsyncLocalStorage that was ever entered slows down every later promise, and is never freed. Jest
 * itself enters a new one for each test file, so they are collected here and disabled after the file.
 */
const enteredStorages = new Set();
for (const method of ['run', 'enterWith']) {
  const enter = AsyncLocalStorage.prototype[method];
  AsyncLocalStorage.prototype[method] = function (...args) {
    enteredStorages.add(this);
    return enter.apply(this, args);
  };
}

/** A sandbox that outlives its test file, so that shared-runtime.js can keep modules loaded in it. */
class LastingEnvironment extends TestEnvironment {
  isShared = true;

  constructor(config, context) {
    super(config, context);
    // A sandbox reads each property of its global object through a slow callback, but a top-level constant directly.
    runInContext(`const { ${BUILT_INS} } = globalThis;`, this.getVmContext());
  }

  async teardown() {
    this.fakeTimersModern.useRealTimers();
    for (const storage of enteredStorages) storage.disable();
    enteredStorages.clear();
    for (const symbol of Object.getOwnPropertySymbols(this.global)) {
      if (FILE_STATE.test(symbol.description)) this.global[symbol] = undefined;
    }
  }
}

let shared;

/** Jest calls this with `new` for each test file, and gets the same sandbox for all files of one worker. */
module.exports = function SharedEnvironment(config, context) {
  const { watch, watchAll, collectCoverage } = config.globalConfig;
  // Watching must load edited files again, and coverage is collected for each test file.
  if (watch || watchAll || collectCoverage) return new TestEnvironment(config, context);
  shared ??= new LastingEnvironment(config, context);
  return shared;
};
