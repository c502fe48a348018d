const commonJsCopy = require('./commonjs-copy.js');
const { devDependencies } = require('./package.json');

const isInstalledHere = (request) =>
  Object.keys(devDependencies).some((name) => request === name || request.startsWith(`${name}/`));

/** Takes Nest, and what must be one copy with it, from this folder's install. */
module.exports = (request, options) =>
  commonJsCopy(
    options.defaultResolver(request, isInstalledHere(request) ? { ...options, basedir: __dirname } : options),
  );
