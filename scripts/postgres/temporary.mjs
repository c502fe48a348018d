import { freePort } from '../../fixtures/ports.cjs';
import { findPostgres, PostgresServer } from '../../fixtures/postgres.cjs';

export const HOW_TO_GET_POSTGRES = "Install PostgreSQL (Debian's `postgresql`), or set POSTGRES_BIN or DATABASE_URL.";

/**
 * Calls `use` with `{ DATABASE_URL, POSTGRES_BIN }`. The database is the one in the environment, or else a new one that
 * is removed afterwards. A value that is not available is an empty string.
 */
export async function withPostgres(settings, use) {
  const POSTGRES_BIN = findPostgres() ?? '';
  const { DATABASE_URL = '' } = process.env;
  if (DATABASE_URL || !POSTGRES_BIN) return use({ DATABASE_URL, POSTGRES_BIN });
  const server = new PostgresServer(await freePort(), { bin: POSTGRES_BIN, settings });
  try {
    await server.start();
    return await use({ DATABASE_URL: server.url, POSTGRES_BIN });
  } finally {
    await server.remove();
  }
}
