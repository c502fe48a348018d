import type { CoreMessage } from '../../broker/core.js';
import { ERROR_TYPE, ofOperation } from './attributes.js';
import { extract } from './propagation.js';
import type { Sdk } from './sdk.js';

/** @internal Serves a request with an active span. `answer` resolves with the code of the error reply, if any. */
export async function serveWithSpan(
  sdk: Sdk,
  pattern: string,
  { subject, headers }: CoreMessage,
  answer: () => Promise<number | undefined>,
): Promise<void> {
  const { api } = sdk;
  const about = { subject };
  const attributes = { ...ofOperation('process', 'process', pattern), 'messaging.destination.name': subject };
  const options = { kind: api.SpanKind.SERVER, attributes };
  const { span, context } = sdk.start(
    about,
    () => (headers ? extract(api, api.ROOT_CONTEXT, headers) : api.ROOT_CONTEXT),
    (parent) => sdk.tracer.startSpan(`process ${pattern}`, options, parent),
  );
  // If `answer` rejects, the responder replies with this code.
  let code: number | undefined = 500;
  try {
    code = await sdk.within(about, context, answer);
  } finally {
    sdk.end(about, span, code === undefined ? {} : { [ERROR_TYPE]: String(code) });
  }
}
