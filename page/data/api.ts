import {
  type Changes,
  type Json,
  type LetterChange,
  type LongChange,
  PAGE_HEADER,
  type Progress,
  type Reads,
  type Refusal,
} from '../../lib/dashboard/protocol.js';

export type Answer<Name extends keyof Reads> = Json<Reads[Name]['answer']>;

const TIMEOUT = 30_000;

/** A request that failed. Besides the server's codes, there are `unreachable` and `forbidden`. */
export class ApiError extends Error {
  readonly code: string;

  constructor({ code, message }: Refusal) {
    super(message);
    this.code = code;
  }

  get isDisconnection(): boolean {
    return this.code === 'unreachable' || this.code === 'unavailable';
  }
}

/** Anything that is not the server's own refusal is a failure of the connection to it. */
export function toApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error;
  return new ApiError({ code: 'unreachable', message: "The dashboard's server does not answer." });
}

export async function read<Name extends keyof Reads>(
  name: Name,
  query: Reads[Name]['query'],
  signal: AbortSignal,
): Promise<Answer<Name>> {
  const response = await send('GET', name, query, AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)]));
  return (await response.json()) as Answer<Name>;
}

export async function change<Name extends keyof Changes>(
  name: Name,
  query: Changes[Name]['query'],
): Promise<Json<Changes[Name]['answer']>> {
  const response = await send('POST', name, query, AbortSignal.timeout(2 * TIMEOUT));
  return (await response.json()) as Json<Changes[Name]['answer']>;
}

/** Redrives or discards, and returns the last line of progress. The signal stops the work on the server. */
export async function changeLetters(
  name: LongChange,
  query: LetterChange,
  signal: AbortSignal,
  onCount: (count: number) => void,
): Promise<Progress> {
  const response = await send('POST', name, query, signal);
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop()!;
    for (const line of lines) {
      const progress = JSON.parse(line) as Progress;
      onCount(progress.count);
      if (progress.error) throw new ApiError(progress.error);
      if (progress.isDone) return progress;
    }
  }
  throw new ApiError({ code: 'unreachable', message: 'The connection ended before the work was finished.' });
}

async function send(method: string, name: string, query: object, signal: AbortSignal): Promise<Response> {
  // The address is built from the page's own, so that a global prefix or a proxy's path needs no setting.
  const url = new URL(location.origin);
  url.pathname = `${location.pathname.replace(/\/+$/, '')}/api/${name}`;
  for (const [key, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(key, String(value));
  const response = await fetch(url, { method, signal, redirect: 'manual', headers: { [PAGE_HEADER]: '1' } });
  if (response.ok) return response;
  throw new ApiError(await refusalOf(response));
}

async function refusalOf(response: Response): Promise<Refusal> {
  const { status, type } = response;
  const body = (await response.json().catch(() => null)) as { error?: Partial<Refusal>; message?: unknown } | null;
  if (status !== 401 && body?.error?.code && body.error.message) return body.error as Refusal;
  if (status === 401 || type === 'opaqueredirect') {
    return { code: 'forbidden', message: 'You are no longer signed in. Sign in again, and reload this page.' };
  }
  if (status === 403) {
    // Nest puts the text of a guard's exception in `message`.
    const reason = typeof body?.message === 'string' ? `: ${body.message.replace(/\.$/, '')}` : '';
    return { code: 'forbidden', message: `Access was refused${reason}. If your login has expired, reload this page.` };
  }
  return { code: status >= 502 ? 'unreachable' : 'failed', message: `The server answered with status ${status}.` };
}
