import { type Command, InvalidArgumentError, Option } from 'commander';
import { filterProblem, publishSubjectProblem } from '../../util/subject.js';
import { addModuleFlags, type ModuleFlags, withApplication } from '../application.js';
import { usage } from '../exit.js';
import { note, print, printJson } from '../output.js';
import { assemble } from '../session.js';
import { toManifest } from './manifest.js';
import { nackResources } from './nack.js';
import { permissionsBlock } from './permissions-block.js';

interface Flags extends ModuleFlags {
  format: 'json' | 'nack' | 'permissions';
  role?: 'worker' | 'operator';
  publish?: string[];
  natsVersion: string;
}

export function addManifest(program: Command): void {
  addModuleFlags(program.command('manifest'))
    .description('print the streams, buckets, consumers and permissions that an application needs, with no server')
    .addOption(
      new Option('--format <format>', 'what to print').choices(['json', 'nack', 'permissions']).default('json'),
    )
    .addOption(
      new Option('--role <role>', 'whose permissions to print (default: worker)').choices(['worker', 'operator']),
    )
    .option(
      '--publish <subject>',
      'a subject that the application publishes to, outside its declared streams and `sends`; repeatable',
      addSubject,
    )
    .option('--nats-version <version>', 'the version of the nats-server that will hold the streams', toVersion, '2.14')
    .action((flags: Flags) => printManifest(program, flags));
}

async function printManifest(program: Command, flags: Flags): Promise<void> {
  const { format, role = 'worker', publish = [], natsVersion } = flags;
  if (flags.role && format !== 'permissions') usage('--role needs --format permissions.');
  if (program.opts().json && format !== 'json') usage(`Give either --json or --format ${format}.`);
  const manifest = await withApplication(program, flags, async (connection) => {
    const { settings, routes } = connection;
    const { inboxPrefix = settings.connectionOptions().inboxPrefix } = program.opts<{ inboxPrefix?: string }>();
    const problem = inboxPrefix && publishSubjectProblem(inboxPrefix);
    if (problem) usage(`The inbox prefix is not a subject: ${problem}.`);
    const { needs } = await assemble(settings, note);
    const described = await needs.describe(needs.placeOffline(routes, natsVersion));
    return toManifest(connection, described, { published: publish, inboxPrefix });
  });
  for (const name of manifest.expected.streams) {
    note(`Stream ${name} is not declared, so it is taken to have limits retention, file storage and one replica.`);
  }
  if (format === 'permissions') return print(permissionsBlock(manifest.permissions[role]));
  if (format === 'nack') return print(nackResources(manifest));
  printJson(manifest, 2);
}

function addSubject(value: string, earlier: string[] = []): string[] {
  const subject = value.trim();
  const problem = filterProblem(subject);
  if (problem) throw new InvalidArgumentError(`It is not a subject: ${problem}.`);
  return [...earlier, subject];
}

function toVersion(value: string): string {
  const version = /^v?(2\.\d+(\.\d+)?)$/.exec(value.trim())?.[1];
  if (!version) throw new InvalidArgumentError('Give a version such as 2.14 or 2.10.27.');
  return version;
}
