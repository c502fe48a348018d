import type { Command } from 'commander';
import { JetStreamAdmin } from '../admin/admin.js';
import type { ServiceSummary } from '../admin/services.js';
import { note, print, printJson } from './output.js';
import { withAccount } from './session.js';
import { table } from './table.js';

export function addServices(program: Command): void {
  program
    .command('services')
    .description('list the services of the NATS account, and their consumers')
    .action(async () => {
      const services = await withAccount(program, (assembly) => new JetStreamAdmin(assembly).services());
      if (program.opts<{ json?: boolean }>().json) printJson({ services });
      else if (services.length > 0) print(table(['SERVICE', 'CONSUMER'], services.flatMap(toRows)));
      else note('No service has started with a handler in this NATS account.');
    });
}

function toRows({ service, consumers }: ServiceSummary): string[][] {
  if (!consumers) return [[service, '(this NATS user may not read them)']];
  return consumers.length > 0 ? consumers.map((consumer) => [service, consumer]) : [[service, '(none)']];
}
