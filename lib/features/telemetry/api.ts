import type * as OpenTelemetryApi from '@opentelemetry/api';
import { JetStreamConfigurationError } from '../../core/errors.js';
import { messageOf } from '../../util/error-text.js';

/** @internal */
export type Api = typeof OpenTelemetryApi;

/** @internal Returns `undefined` if the optional peer dependency is not installed. */
export async function loadApi(): Promise<Api | undefined> {
  try {
    // Both forms are needed: Jest refuses `import()` in CommonJS without a flag, and an ES module has no `require`.
    // eslint-disable-next-line @typescript-eslint/no-require-imports
    return typeof require === 'function' ? (require('@opentelemetry/api') as Api) : await import('@opentelemetry/api');
  } catch (cause) {
    if (isAbsent(cause)) return undefined;
    throw new JetStreamConfigurationError(
      `@opentelemetry/api is installed, but could not be loaded. Install it again, or set \`telemetry: false\` in JetStreamModule. ${messageOf(cause)}`,
      { cause },
    );
  }
}

/**
 * Returns true if the package itself is missing. A missing file inside it has the same error code, but then the message
 * names that file.
 */
function isAbsent(error: unknown): boolean {
  const code = (error as { code?: unknown } | undefined)?.code;
  if (code !== 'MODULE_NOT_FOUND' && code !== 'ERR_MODULE_NOT_FOUND') return false;
  return /(?<![/\\])@opentelemetry\/api(?![/\\])/.test(messageOf(error));
}
