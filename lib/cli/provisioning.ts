import type { NodeConnectionOptions } from '@nats-io/transport-node';
import type { Command } from 'commander';
import { describeDifference } from '../core/needs/differences.js';
import type { Plan } from '../core/runtime/preflight.js';
import type { Route } from '../core/runtime/route.js';
import { setUp } from '../core/topology/step.js';
import type { Assembly } from '../create-engine.js';
import { withoutUndefined } from '../util/check.js';
import { addModuleFlags, type ModuleFlags, withApplication } from './application.js';
import { connectionOf } from './connection.js';
import { Exit, type ExitCode } from './exit.js';
import { counted, print, printJson } from './output.js';
import { withConnection } from './session.js';

/** What a command says, as JSON and as text. */
interface Result {
  readonly value: object;
  readonly lines: string[];
  readonly code: ExitCode;
}

type Work = (assembly: Assembly, routes: readonly Route[]) => Promise<Result>;

export function addPlanAndApply(program: Command, exitWith: (code: ExitCode) => void): void {
  const add = (name: string, description: string, work: Work): unknown =>
    addModuleFlags(program.command(name))
      .description(description)
      .action(async (flags: ModuleFlags) => exitWith(await perform(program, flags, work)));
  add('plan', 'show how the server differs from what an application needs; exits with 7 if it does', plan);
  add('apply', 'create and update all that an application needs, and delete nothing', apply);
}

async function perform(program: Command, flags: ModuleFlags, work: Work): Promise<ExitCode> {
  const { service, value, lines, code } = await withApplication(program, flags, async ({ settings, routes }) => {
    const connection = chooseConnection(connectionOf(program), settings.connectionOptions());
    const result = await withConnection(
      { ...settings, connectionOptions: () => connection, provision: 'apply' },
      (assembly) => work(assembly, routes),
    );
    return { ...result, service: settings.service };
  });
  if (program.opts().json) printJson({ service, ...value });
  else print(lines);
  return code;
}

/** The module's credentials go only to the module's servers, and only if the flags have none. */
function chooseConnection(ofFlags: NodeConnectionOptions, ofModule: NodeConnectionOptions): NodeConnectionOptions {
  // An application often takes its servers from NATS_URL too.
  if (ofFlags.servers && String(ofFlags.servers) !== String(ofModule.servers).trim()) return ofFlags;
  const hasLogin = Boolean(ofFlags.user ?? ofFlags.token ?? ofFlags.authenticator);
  const { servers, port, tls } = ofModule;
  return { ...(hasLogin ? { servers, port, tls } : ofModule), ...withoutUndefined(ofFlags) };
}

async function plan(assembly: Assembly, routes: readonly Route[]): Promise<Result> {
  const found = await readPlan(assembly, routes);
  const lines = linesOf(found);
  if (lines.length === 0) return { value: found, lines: [upToDate(assembly)], code: Exit.ok };
  return { value: found, lines: [...lines, '', `${counted(lines.length, 'difference')}.`], code: Exit.problems };
}

async function apply(assembly: Assembly, routes: readonly Route[]): Promise<Result> {
  const before = await readPlan(assembly, routes);
  if (before.problems.length > 0) {
    const value = { applied: [], ...before };
    return { value, lines: [...before.problems, '', 'Nothing was changed.'], code: Exit.refused };
  }
  await assembly.provisioner.provisionAhead(routes);
  const left = await readPlan(assembly, routes);
  const applied = before.differences.filter(
    ({ name, stream }) => !left.differences.some((each) => each.name === name && each.stream === stream),
  );
  const done = applied.map(({ kind, name, stream, state, details }) => {
    const what = `${kind} ${name}${stream ? ` on stream ${stream}` : ''}`;
    return state === 'missing' ? `Created ${what}.` : `Updated ${what}: ${details.join('; ')}.`;
  });
  const remaining = linesOf(left);
  return {
    value: { applied, ...left },
    lines: [...done, ...(remaining.length > 0 ? remaining : [upToDate(assembly)])],
    code: remaining.length > 0 ? Exit.refused : Exit.ok,
  };
}

function readPlan({ context, provisioner }: Assembly, routes: readonly Route[]): Promise<Plan> {
  return setUp(context.clock, 'The comparison with NATS', () => provisioner.preflight.plan(routes));
}

function linesOf({ differences, problems }: Plan): string[] {
  return [...differences.map(describeDifference), ...problems];
}

function upToDate({ settings }: Assembly): string {
  return `NATS has all that the service ${settings.service} needs.`;
}
