// Prints the folder of PostgreSQL's programs, or fails.
import { findPostgres } from '../../fixtures/postgres.cjs';
import { main } from '../support/process.mjs';
import { HOW_TO_GET_POSTGRES } from './temporary.mjs';

await main(() => {
  const folder = findPostgres();
  if (!folder) throw new Error(`PostgreSQL was not found. ${HOW_TO_GET_POSTGRES}`);
  console.log(folder);
});
