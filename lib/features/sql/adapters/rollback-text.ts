/** @internal A rollback to a savepoint is recognised by its text, because it has the command tag of a full ROLLBACK. */
export const ROLLBACK_TO_SAVEPOINT = /\brollback\s+(?:(?:work|transaction)\s+)?to\b/i;

const MENTIONS_ROLLBACK = /\b(?:rollback|abort)\b/i;
const STARTS_WITH_ROLLBACK = /^\s*(?:rollback|abort)\b/i;
/** Comments, strings and quoted names. MikroORM writes parameters into the SQL, so these can hold any payload. */
const NOT_CODE = /--[^\n]*|\/\*.*?\*\/|\be'[^'\\]*(?:(?:\\.|'')[^'\\]*)*'|'[^']*'|"[^"]*"|(\$(?!\d)\w*\$).*?\1/gis;

/** @internal Returns true if one of the statements in `sql` rolls back the whole transaction. */
export function rollsBack(sql: string): boolean {
  if (!MENTIONS_ROLLBACK.test(sql)) return false;
  const statements = sql.replace(NOT_CODE, ' ').split(';');
  return statements.some((each) => STARTS_WITH_ROLLBACK.test(each) && !ROLLBACK_TO_SAVEPOINT.test(each));
}
