// Reads thrown values safely. They come from the application, so any read may throw, and their fields may contain
// credentials. For example, an HTTP client's error contains its request.
import { isObject } from './check.js';
import { clip, show } from './text.js';

const MAX_DEPTH = 3;
const MAX_ENTRIES = 20;
const MAX_TEXT = 2000;
const SECRET_FIELD =
  /pass(word|wd|phrase|code|$)|pwd|secret|token|auth(?!or(?!i[sz]))|cookie|credential|session|signature|jwt|seed|.key$|^(config|request|req|headers|rawHeaders|options|dsn|connectionString)$/i;

/** Returns `undefined` if the read throws. */
export function tryTo<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export function fieldOf(value: unknown, name: string): unknown {
  return tryTo(() => (value as Record<string, unknown> | null | undefined)?.[name]);
}

/** Returns an array's items up to the limit, or an empty list if the value is not an array. */
export function itemsOf(value: unknown, limit = MAX_ENTRIES): unknown[] {
  const length = tryTo(() => (Array.isArray(value) ? Math.min(value.length, limit) : 0)) ?? 0;
  return Array.from({ length }, (_, index) => fieldOf(value, String(index)));
}

/** Returns a short rendering of any value, and hides the fields whose names suggest a credential. */
export function render(value: unknown): string {
  return clip(tryTo(() => show(plainCopy(value, MAX_DEPTH))) ?? '[a value that cannot be read]', MAX_TEXT);
}

/** Renders the value's own fields except the omitted ones. Returns `undefined` if no field is left. */
export function renderExcept(value: unknown, omitted: readonly string[]): string | undefined {
  const names = (tryTo(() => Object.keys(value as object)) ?? []).filter((name) => !omitted.includes(name));
  const fields = names.slice(0, MAX_ENTRIES).map((name): [string, unknown] => [name, fieldOf(value, name)]);
  return fields.length > 0 ? render(Object.fromEntries(fields)) : undefined;
}

function plainCopy(value: unknown, depth: number): unknown {
  if (typeof value === 'function') return '[function]';
  if (typeof value !== 'object' || value === null || value instanceof Date) return value;
  if (ArrayBuffer.isView(value)) return `[${value.byteLength} bytes]`;
  if (depth === 0) return '[...]';
  if (Array.isArray(value)) return itemsOf(value).map((item) => plainCopy(item, depth - 1));
  if (value instanceof Error) return fieldOf(value, 'message')?.toString();
  const fields = value instanceof Map ? (Object.fromEntries(value) as object) : value;
  const copyOf = (name: string): unknown =>
    SECRET_FIELD.test(name) ? '[hidden]' : tryTo(() => plainCopy(fieldOf(fields, name), depth - 1));
  const names = Object.keys(fields).slice(0, MAX_ENTRIES);
  return Object.fromEntries(names.map((name) => [name, copyOf(name)]));
}

/** Returns the body of Nest's `HttpException` or `RpcException`, which keep their details outside their message. */
export function bodyOf(error: unknown): unknown {
  const exception = error as { getStatus?(): unknown; getResponse(): unknown; getError?(): unknown };
  const body = tryTo(() => (exception.getStatus ? exception.getResponse() : exception.getError?.()));
  return body === error ? undefined : body;
}

/** Returns one line for each failure that a validation pipe lists in an exception's body. */
export function validationLines(body: unknown): string[] {
  const lines = (): string[] => {
    const { message, errors } = isObject(body) ? body : { message: body, errors: undefined };
    const list = [message, errors].find(Array.isArray);
    if (list) return list.flatMap((detail) => linesOf(detail, []));
    // ValidationPipe's grouped format, with the messages under their fields.
    const groups = isObject(message) && Object.values(message).every(Array.isArray) ? Object.entries(message) : [];
    return groups.flatMap(([field, details]) => [details].flat().flatMap((detail) => linesOf(detail, [field])));
  };
  return tryTo(lines) ?? [];
}

/** Takes a message, a class-validator error or a Standard Schema issue. Values are left out, because this is logged. */
function linesOf(detail: unknown, path: readonly unknown[]): string[] {
  if (typeof detail === 'string') return [path.length > 0 ? `${path.map(String).join('.')}: ${detail}` : detail];
  if (!isObject(detail)) return [render(detail)];
  const { property, constraints, children, message } = detail;
  if (isObject(constraints) || Array.isArray(children)) {
    const inner = [Object.values(constraints ?? {}), children ?? []].flat();
    return inner.flatMap((each) => linesOf(each, property === undefined ? path : [...path, property]));
  }
  if (typeof message !== 'string' || !Array.isArray(detail.path)) return [render(detail)];
  return linesOf(
    message,
    detail.path.map((segment: unknown) => (isObject(segment) ? segment.key : segment)),
  );
}
