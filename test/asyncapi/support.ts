import { Parser } from '@asyncapi/parser';
import { Controller } from '@nestjs/common';
import Ajv from 'ajv';
import { type AsyncApiOptions, jetStreamAsyncApi } from 'nest-jetstream';
import { appModule, type AppOptions } from '../support/app';

const parser = new Parser();
const ERROR = 0;

/** A controller named `Jobs` with one method for each decorator. */
export function controllerWith(decorators: Record<string, any>) {
  @Controller()
  class Jobs {}
  for (const [name, decorate] of Object.entries(decorators)) {
    const descriptor = { value() {}, configurable: true, writable: true };
    Object.defineProperty(Jobs.prototype, name, decorate(Jobs.prototype, name, descriptor) ?? descriptor);
  }
  return Jobs;
}

/** The document of the service `shop` with those methods, once it has passed `expectValid`. */
export async function documentOf(
  decorators: Record<string, unknown>,
  module: AppOptions = {},
  options: AsyncApiOptions = {},
) {
  const warnings: string[] = [];
  const { AppModule } = appModule({ url: '127.0.0.1:1' }, { controllers: [controllerWith(decorators)], ...module });
  const document: any = await jetStreamAsyncApi(AppModule, { onWarning: (line) => warnings.push(line), ...options });
  await expectValid(document);
  return { document, warnings };
}

/** Runs AsyncAPI's parser, and checks the names of parameters and ids, and that each address has just its parameters. */
export async function expectValid(document: any) {
  const { document: parsed, diagnostics } = await parser.parse(JSON.stringify(document));
  expect(diagnostics.filter(({ severity }) => Number(severity) === ERROR)).toEqual([]);
  expect(parsed).toBeDefined();
  for (const { address, parameters = {} } of Object.values<any>(document.channels)) {
    const used = [...String(address).matchAll(/\{(.*?)\}/g)].map(([, name]) => name);
    expect(Object.keys(parameters)).toEqual(used);
    expect(used.join('')).toMatch(/^[\w-]*$/);
  }
  const { channels, operations, components } = document;
  const ids = [channels, operations, components.messages, components.schemas].flatMap(Object.keys);
  expect(ids.filter((id) => !/^[\w.-]+$/.test(id))).toEqual([]);
}

const resolve = (document: any, value: any): any =>
  value.$ref
    ? resolve(
        document,
        value.$ref
          .split('/')
          .slice(1)
          .reduce((parent: any, key: string) => parent[key], document),
      )
    : value;

/** The messages of an operation or of its reply. */
export const messagesOf = (document: any, operation: any): any[] =>
  operation.messages.map((message: any) => resolve(document, message));

export const channelOf = (document: any, operation: any) => resolve(document, operation.channel);

/** The operations of a method of `Jobs`. */
export const operationsOf = (document: any, method: string) =>
  Object.values<any>(document.operations).filter(({ title }) => title === `Jobs.${method}`);

export const messageOf = (document: any, method: string) => messagesOf(document, operationsOf(document, method)[0])[0];

/** Validates a value against a schema of the document, whose references start at the document's root. */
export const accepts = ({ components }: any, schema: object, value: unknown) =>
  new Ajv({ strict: false, validateFormats: false }).validate({ components, properties: { value: schema } }, { value });
