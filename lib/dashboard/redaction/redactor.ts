import { types } from 'node:util';
import * as check from '../../util/check.js';
import { finishesWithin, systemClock } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf, type StoredError } from '../../util/error-text.js';
import { HIDDEN_PAYLOAD, parsePayload, showBytes, showJson, type ShownPayload, showText } from '../payload.js';
import type { DashboardData, DashboardRedact } from './data.js';

const HIDDEN = '[hidden]';
const TIME_LIMIT = 5000;
/** One answer can take thousands of calls, and a broken function fails in each. */
const LOG_INTERVAL = 10_000;
const TEXT_FIELDS = ['subject', 'key', 'error', 'stack'] as const;

type Texts = Pick<DashboardData, (typeof TEXT_FIELDS)[number]>;
type Header = [name: string, value: string];
type Content = { headers: Header[]; bytes: Uint8Array };
type ShownContent = { headers: Header[]; payload: ShownPayload };

const text = check.isSecret('a string', (value) => typeof value === 'string');
const checkResult = check.object({
  ...Object.fromEntries(TEXT_FIELDS.map((field) => [field, text])),
  headers: check.isSecret(
    'a plain object of strings',
    (headers) => check.isObject(headers) && Object.values(headers).every((value) => typeof (value ?? '') === 'string'),
  ),
  payload: check.anything,
  bytes: check.anything,
});

/** Calls the user's `redact`. Whatever that does not return is hidden, and no method rejects. */
export class Redactor {
  private loggedAt = -Infinity;

  constructor(
    private readonly redact: DashboardRedact | undefined,
    private readonly log: (line: string) => void,
  ) {}

  async texts<Given extends Texts>(given: Given): Promise<Given> {
    return this.redact ? shownTexts(given, await this.call({ ...given })) : given;
  }

  async text(error: string): Promise<string> {
    return (await this.texts({ error })).error;
  }

  async key(key: string): Promise<string> {
    return (await this.texts({ key })).key;
  }

  /** Redacts a dead letter in one call, so that the subject can decide what is shown of the payload. */
  async letter<Given extends Texts>(given: Given, { headers, bytes }: Content): Promise<Given & ShownContent> {
    if (!this.redact) return { ...given, headers, payload: showBytes(bytes) };
    const payload = parsePayload(bytes);
    const result = await this.call({ ...given, headers: joined(headers), payload, bytes });
    const shown = shownHeaders(headers, result.headers);
    return { ...shownTexts(given, result), headers: shown, payload: this.show(result.payload, payload !== undefined) };
  }

  /** Completes an error whose message and stack have been redacted together with their message's other fields. */
  async error(stored: StoredError, shown: { error: string; stack: string }, about: Texts): Promise<StoredError> {
    const redact = async (error: string): Promise<string> => (await this.texts({ ...about, error })).error;
    const labels = async ({ name, code }: Pick<StoredError, 'name' | 'code'>): Promise<Pick<StoredError, 'name'>> => {
      const [shownName, shownCode] = await Promise.all([redact(name), code === undefined ? code : redact(`${code}`)]);
      return { name: shownName, ...(code !== undefined && { code: shownCode === `${code}` ? code : shownCode }) };
    };
    const causes = await Promise.all(
      (stored.causes ?? []).map(async (cause) => ({ ...(await labels(cause)), message: await redact(cause.message) })),
    );
    const isChanged =
      shown.error !== stored.message || causes.some(({ message }, index) => message !== stored.causes![index]!.message);
    const stack = isChanged && stored.stack && shown.stack === stored.stack ? HIDDEN : shown.stack;
    return { ...(await labels(stored)), message: shown.error, stack, ...(stored.causes && { causes }) };
  }

  private async call(data: DashboardData): Promise<DashboardData> {
    try {
      const returned = this.redact!(data);
      const isAsync = check.isObject(returned) && 'then' in returned;
      if (isAsync && !(await finishesWithin(systemClock, TIME_LIMIT, Promise.resolve(returned)))) {
        throw new Error(`It did not finish within ${formatDuration(TIME_LIMIT)}.`);
      }
      const result = await returned;
      const [problem] = check.isObject(result) ? checkResult(result, '') : ['It must return an object.'];
      if (problem) throw new Error(problem.replace('an option. The options', 'a field. The fields'));
      return result;
    } catch (error) {
      this.report(error);
      return {};
    }
  }

  private show(payload: unknown, wasJson: boolean): ShownPayload {
    if (payload === undefined) return HIDDEN_PAYLOAD;
    if (types.isUint8Array(payload)) return showBytes(payload);
    if (typeof payload === 'string' && !wasJson) return showText(payload);
    try {
      return showJson(JSON.stringify(payload, (_, value: unknown) => (typeof value === 'bigint' ? `${value}` : value)));
    } catch (error) {
      this.report(`Its payload cannot be shown as JSON: ${messageOf(error)}`);
      return HIDDEN_PAYLOAD;
    }
  }

  private report(error: unknown): void {
    if (systemClock.now() - this.loggedAt < LOG_INTERVAL) return;
    this.loggedAt = systemClock.now();
    this.log(`\`redact\` failed, so the data is hidden: ${messageOf(error)}`);
  }
}

function shownTexts<Given extends Texts>(given: Given, result: DashboardData): Given {
  const present = TEXT_FIELDS.filter((field) => given[field] !== undefined);
  return Object.fromEntries(present.map((field) => [field, result[field] ?? HIDDEN])) as Given;
}

/** The names are in lower case, as in Node's HTTP, so that a rule does not depend on how a publisher wrote them. */
function joined(headers: readonly Header[]): Record<string, string> {
  const values = new Map<string, string>();
  for (const [sent, value] of headers) {
    const name = sent.toLowerCase();
    values.set(name, values.has(name) ? `${values.get(name)}, ${value}` : value);
  }
  return Object.fromEntries(values);
}

/** Of two names that differ only in case, the later one counts, so `{ ...headers, Authorization: undefined }` hides too. */
function shownHeaders(sent: readonly Header[], returned: DashboardData['headers'] = {}): Header[] {
  const names = new Map(sent.map(([name]) => [name.toLowerCase(), name]));
  const values = new Map(Object.entries(returned).map(([name, value]) => [name.toLowerCase(), value]));
  return [...values]
    .filter(([name, value]) => value !== undefined || names.has(name))
    .map(([name, value]) => [names.get(name) ?? name, value ?? HIDDEN]);
}
