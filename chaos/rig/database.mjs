import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster, findPostgres } from '../../scripts/postgres/cluster.cjs';
import { freePort } from './ports.mjs';

// A crash of the process loses nothing without fsync. The timeout frees the locks of frozen workers, as the docs advise.
const SETTINGS = { fsync: 'off', max_connections: 300, idle_in_transaction_session_timeout: '8s' };

/** A PostgreSQL that is not started yet, and keeps its log in the folder. */
export async function createDatabase(folder) {
  const bin = findPostgres();
  if (!bin) throw new Error("PostgreSQL was not found. Install it (Debian's `postgresql`), or set POSTGRES_BIN.");
  return new Database(bin, await freePort(), join(folder, 'postgres.log'));
}

class Database extends Cluster {
  constructor(bin, port, logFile) {
    super(bin, port, SETTINGS);
    this.logFile = logFile;
    process.once('exit', (this.quit = () => this.server?.kill('SIGQUIT')));
  }

  async start() {
    await super.start();
    this.server.stderr.on('data', (chunk) => appendFileSync(this.logFile, chunk));
  }

  async remove() {
    await super.remove();
    process.off('exit', this.quit);
  }
}
