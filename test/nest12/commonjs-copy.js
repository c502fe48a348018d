const { mkdirSync, renameSync, writeFileSync } = require('node:fs');
const { dirname, join, relative } = require('node:path');
const { transformFileSync } = require('@swc/core');

/** Single-file ES modules that Fastify's packages load with `require`. Jest allows that only from Node 24.9. */
const REQUIRED_ESM = /[\\/](middie|light-my-request)[\\/]node_modules[\\/](path-to-regexp|cookie)[\\/]/;

/** Returns the path of a CommonJS copy if the file is one of those, and otherwise the file's own path. */
module.exports = function commonJsCopy(file) {
  if (!file.startsWith(__dirname) || !REQUIRED_ESM.test(file)) return file;
  const copy = join(__dirname, 'node_modules/.cache', `${relative(__dirname, file).replace(/[\\/]/g, '-')}.cjs`);
  const { code } = transformFileSync(file, { swcrc: false, module: { type: 'commonjs' }, jsc: { target: 'es2022' } });
  mkdirSync(dirname(copy), { recursive: true });
  // The rename keeps another Jest worker from reading half a file.
  writeFileSync(`${copy}.${process.pid}`, code);
  renameSync(`${copy}.${process.pid}`, copy);
  return copy;
};
