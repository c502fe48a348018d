import { sleep } from '../wait.mjs';

export async function restartDatabase({ database }, plan) {
  await database.stop();
  await sleep(plan.millis);
  await database.start();
  return 'postgres';
}

/** Locks the table that the handlers write to, so that their queries time out in the client and stay in the server. */
export async function lockTable({ observer }, plan) {
  await observer.pool.query(`lock table effects; select pg_sleep(${plan.millis / 1000})`);
  return 'postgres';
}

/** The database answers, but refuses writes, as a standby does after a failover. Only stall detection can report that. */
export async function makeReadOnly({ observer }, plan) {
  const set = async (value) => {
    await observer.pool.query(`alter system set default_transaction_read_only = ${value}`);
    await observer.pool.query('select pg_reload_conf()');
  };
  await set('on');
  await sleep(plan.millis);
  await set('off');
  return 'postgres';
}
