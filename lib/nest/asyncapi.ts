import type { DynamicModule, INestApplicationContext, Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { type AsyncApiDocument, toDocument } from '../asyncapi/document.js';
import { JetStreamConfigurationError, refuseIfAny } from '../core/errors.js';
import * as check from '../util/check.js';
import { show } from '../util/text.js';
import { nestLog } from './logger.js';
import { describeConnections, type DescribedConnection, readApplication } from './offline.js';

/** Options of `jetStreamAsyncApi`. */
export interface AsyncApiOptions {
  /** The document's title. Default: the module's `service`. */
  title?: string;
  /** The version of the service's API. Default `'1.0.0'`. */
  version?: string;
  /** What the service does. It may contain Markdown. */
  description?: string;
  /** The `name` of the connection to describe. Default: the connection with no name. */
  connection?: string;
  /**
   * Is called for each thing that the document leaves out, such as a schema that cannot be converted. If it throws, the
   * call fails. Default: a warning in Nest's log.
   */
  onWarning?: (message: string) => void;
}

const text = check.is('a non-empty string', (value) => typeof value === 'string' && value.trim() !== '');
const checkOptions = check.object({
  title: text,
  version: text,
  description: text,
  connection: check.natsName,
  onWarning: check.callable,
});

/**
 * Returns an AsyncAPI 3 document of what a service receives, what it lists in `sends`, and the requests that it serves.
 * It needs no server, and starts nothing.
 *
 * @param source The root module, or an application that was created from it. For a module, the options of
 * `JetStreamModule` and the providers that they inject are built once more. For an application, nothing is built.
 * @throws JetStreamConfigurationError for a mistake in these options, in the module's, or in a handler's.
 *
 * @example
 * const document = await jetStreamAsyncApi(AppModule, { title: 'Billing', version: '2.1.0' });
 */
export async function jetStreamAsyncApi(
  source: Type | DynamicModule | INestApplicationContext,
  options: AsyncApiOptions = {},
): Promise<AsyncApiDocument> {
  refuseIfAny(checkOptions(options, '').map((problem) => `jetStreamAsyncApi: ${problem}`));
  const { connection: name, onWarning: warn = (message) => nestLog('JetStream').warn(message), ...info } = options;
  const connections = await connectionsOf(source);
  const chosen = connections.find((each) => each.name === name);
  if (!chosen) {
    const names = connections.flatMap((each) => each.name ?? []).join(', ');
    throw new JetStreamConfigurationError(
      `jetStreamAsyncApi: \`connection\` is ${show(name)}, but no JetStreamModule has that \`name\`. The names are: ${names || 'none'}.`,
    );
  }
  if (!chosen.settings.consume) warn('The module has `consume: false`, so its handlers are left out.');
  return toDocument(chosen, info, warn);
}

async function connectionsOf(source: unknown): Promise<DescribedConnection[]> {
  if (isApplication(source)) return describeConnections(source.get(ModulesContainer, { strict: false }));
  if (typeof source === 'function' || (check.isObject(source) && source.module)) return readApplication(source);
  throw new JetStreamConfigurationError(
    'jetStreamAsyncApi takes the root module, such as AppModule, or an application.',
  );
}

function isApplication(source: unknown): source is INestApplicationContext {
  return check.isObject(source) && typeof source.get === 'function';
}
