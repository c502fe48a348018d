// The checks are CommonJS, so that Jest can load them too.
const delivery = require('./delivery.cjs');
const { figuresOf } = require('./figures.cjs');
const growth = require('./growth.cjs');
const health = require('./health.cjs');
const limits = require('./limits.cjs');
const order = require('./order.cjs');
const service = require('./service.cjs');
const time = require('./time.cjs');
const transactions = require('./transactions.cjs');
const { viewOf } = require('./view.cjs');

const CHECKS = [delivery, order, transactions, time, limits, health, service, growth].flatMap(({ checks }) =>
  Object.entries(checks),
);

/** `violations` has a list for each check that failed. */
exports.check = function check(run) {
  const view = viewOf(run);
  const results = CHECKS.map(([name, find]) => [name, [...find(view)]]);
  const violations = Object.fromEntries(results.filter(([, found]) => found.length > 0));
  return { violations, figures: figuresOf(view), levels: growth.levelsOf(view) };
};
