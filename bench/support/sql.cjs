const { jetStreamTransport } = require('nest-jetstream');
const { JetStreamSqlModule, pgDatabase } = require('nest-jetstream/sql');
const { listen } = require('./nest.cjs');

/** Listens with that module and the SQL module at its defaults. */
exports.listenWithSql = function listenWithSql(AppModule, pool, schema, logger) {
  const imports = [AppModule, JetStreamSqlModule.forRoot({ database: pgDatabase(pool), schema })];
  return listen({ module: class {}, imports }, jetStreamTransport(), logger);
};
