import { type Command, InvalidArgumentError } from 'commander';
import { toDocument } from '../asyncapi/document.js';
import { addModuleFlags, type ModuleFlags, withApplication } from './application.js';
import { note, printJson } from './output.js';

interface Flags extends ModuleFlags {
  title?: string;
  apiVersion?: string;
  description?: string;
}

export function addAsyncApi(program: Command): void {
  addModuleFlags(program.command('asyncapi'))
    .description('print an AsyncAPI 3 document of what an application receives, sends and serves, with no server')
    .option('--title <text>', "the document's title (default: the service)", toText)
    .option('--api-version <version>', "the version of the service's API (default: 1.0.0)", toText)
    .option('--description <text>', 'what the service does', toText)
    .action(async (flags: Flags) => {
      const { title, apiVersion: version, description } = flags;
      const document = await withApplication(program, flags, (connection) =>
        toDocument(connection, { title, version, description }, note),
      );
      printJson(document, program.opts().json ? 0 : 2);
    });
}

function toText(value: string): string {
  if (value.trim() === '') throw new InvalidArgumentError('It is empty. Give a value, or leave the flag out.');
  return value;
}
