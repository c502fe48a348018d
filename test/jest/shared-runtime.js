const { dirname, join, resolve, sep } = require('node:path');
const { default: Runtime } = require('jest-runtime');

const LIBRARY = join(__dirname, '../../lib') + sep;

/** Holds the modules that all test files of this worker share. It is never torn down. */
let lasting;

/** The source maps of both runtimes. It is one object for all files, so that Jest parses each map only once. */
const sourceMaps = {
  ofTestFile: new Map(),
  get: (file) => sourceMaps.ofTestFile.get(file) ?? lasting.getSourceMaps().get(file),
  *[Symbol.iterator]() {
    yield* lasting.getSourceMaps();
    yield* sourceMaps.ofTestFile;
  },
};

/**
 * Loads packages and lib/ once for each worker, and test code once for each file. Jest alone would load and warm up about
 * a thousand modules for every file, which takes longer than the tests do.
 *
 * A file that changes a package's global state gets a sandbox of its own with the docblock `@jest-environment node`.
 */
module.exports = class SharedRuntime extends Runtime {
  #shared;

  constructor(config, environment, ...rest) {
    super(config, environment, ...rest);
    if (!environment.isShared) return;
    lasting ??= new Runtime(config, environment, ...rest);
    this.#shared = lasting;
  }

  requireModuleOrMock(from, name) {
    if (this.#shared && isShared(from, name)) return this.#shared.requireModuleOrMock(from, name);
    return super.requireModuleOrMock(from, name);
  }

  getSourceMaps() {
    if (!this.#shared) return super.getSourceMaps();
    sourceMaps.ofTestFile = super.getSourceMaps();
    return sourceMaps;
  }
};

function isShared(from, name) {
  if (!name.startsWith('.')) return name !== '@jest/globals';
  // `jest.requireActual` loads a second copy of the library, whose files must find each other.
  return !from.startsWith(LIBRARY) && resolve(dirname(from), name).startsWith(LIBRARY);
}
