// Makes a process fail if it loads Nest.
const Module = require('node:module');

const load = Module._load;
Module._load = (name, ...rest) => {
  if (name.startsWith('@nestjs/')) throw new Error(`${name} was loaded.`);
  return load(name, ...rest);
};
