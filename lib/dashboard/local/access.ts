import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { sendJson, sendText } from '../responses.js';

/** Any port is allowed, because a tunnel can forward another one. */
const LOOPBACK_HOST = /^(?:localhost\.?|127\.0\.0\.1|\[::1\])(?::(\d{1,5}))?$/i;
const NEEDS_TOKEN =
  'This dashboard needs its token. Open the whole address that `nest-jetstream ui` printed, with ?token= at its end. ' +
  'The token changes each time that the command starts.';

/** Returns true if the request may go on. Otherwise it has been answered. */
export function admit(request: IncomingMessage, response: ServerResponse, token: string): boolean {
  const { url = '', headers } = request;
  const host = LOOPBACK_HOST.exec(headers.host ?? '');
  // Another site can point its own name at 127.0.0.1, and the browser then treats this server as that site.
  if (!host) {
    sendText(response, 403, 'This dashboard answers only at localhost, 127.0.0.1 or [::1].');
    return false;
  }
  // Browsers share cookies between ports, so two dashboards would overwrite a cookie with a fixed name.
  const cookie = `nest-jetstream-${host[1] ?? 80}=`;
  const isToken = (given: string | null | undefined): boolean => timingSafeEqual(hash(given ?? ''), hash(token));

  if (url.startsWith('/?') && isToken(new URLSearchParams(url.slice(1)).get('token')?.trim())) {
    // With `Strict`, the browser would leave the cookie out after a click on a link in another site.
    response.setHeader('Set-Cookie', `${cookie}${token}; HttpOnly; SameSite=Lax; Path=/`);
    response.setHeader('Location', '/');
    sendText(response, 303, 'The token is accepted.');
    return false;
  }
  const cookies = (headers.cookie ?? '').split(/;\s*/).filter((each) => each.startsWith(cookie));
  const bearer = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  if ([bearer, ...cookies.map((each) => each.slice(cookie.length))].some(isToken)) return true;

  response.setHeader('WWW-Authenticate', 'Bearer');
  if (url.startsWith('/api/')) sendJson(response, 401, { error: { code: 'denied', message: NEEDS_TOKEN } });
  else sendText(response, 401, NEEDS_TOKEN);
  return false;
}

/** Hashes have the same length, which the constant-time comparison needs. */
function hash(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}
