import type { CanActivate, FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import { refuseIfAny } from '../../core/errors.js';
import * as check from '../../util/check.js';
import type { DashboardRedact } from '../redaction/data.js';

/** Where the dashboard is, and who may use it. Nest needs these before it creates providers, so no factory sets them. */
export interface JetStreamDashboardMount {
  /** The page's path, after the global prefix. Default `'jetstream'`. */
  path?: string | undefined;
  /** The guards of every route, as classes or instances. They run after the global guards. */
  guards?: readonly (Type<CanActivate> | CanActivate)[] | undefined;
  /** Starts without `guards`, and logs a warning. It is for when a global guard or a proxy protects the routes. */
  allowUnguarded?: boolean | undefined;
  /** The modules that export what the guards and the factory inject. */
  imports?: ModuleMetadata['imports'];
  /** The `name` of the connection to show. Default: the connection with no name. */
  connection?: string | undefined;
}

/** What the dashboard shows and allows. */
export interface JetStreamDashboardOptions {
  /** Set it to `false` to allow redrive, discard, retry, pause, resume and reset. Default `true`. */
  readOnly?: boolean | undefined;
  /** Removes or masks your data before it is sent to the page. By default everything is shown. */
  redact?: DashboardRedact | undefined;
}

/** A provider that creates the dashboard's options, for `useClass` and `useExisting`. */
export interface JetStreamDashboardOptionsFactory {
  /** Returns the options. It is called once, at start-up. */
  createJetStreamDashboardOptions(): JetStreamDashboardOptions | Promise<JetStreamDashboardOptions>;
}

/** Options of `JetStreamDashboardModule.forRootAsync`. Set exactly one of `useFactory`, `useClass` and `useExisting`. */
export interface JetStreamDashboardAsyncOptions extends JetStreamDashboardMount {
  /** The providers to pass to `useFactory`. */
  inject?: FactoryProvider['inject'];
  /** A function that returns the options. */
  useFactory?: (...args: never[]) => JetStreamDashboardOptions | Promise<JetStreamDashboardOptions>;
  /** A class that Nest instantiates, and that creates the options. */
  useClass?: Type<JetStreamDashboardOptionsFactory>;
  /** An existing provider from an imported module, which creates the options. */
  useExisting?: Type<JetStreamDashboardOptionsFactory>;
}

/** Nest silently skips a guard that has no `canActivate`, or whose class has no name. That would open the routes. */
const checkGuard = check.isSecret('a named class with the method canActivate(), or an instance of one', (guard) => {
  const instance: unknown = typeof guard === 'function' ? guard.name && guard.prototype : guard;
  return check.isObject(instance) && typeof instance.canActivate === 'function';
});

const MOUNT: Record<keyof JetStreamDashboardMount, check.Check> = {
  path: check.is(
    "a path with no parameter or wildcard, such as 'admin/jetstream'",
    (path) => typeof path === 'string' && /^\/?(?:(?!\.+(?:\/|$))[\w.~@-]+(?:\/|$))+$/.test(path.trim()),
  ),
  guards: check.listOf(checkGuard),
  allowUnguarded: check.boolean,
  imports: check.anything,
  connection: check.natsName,
};
const OPTIONS: Record<keyof JetStreamDashboardOptions, check.Check> = {
  readOnly: check.boolean,
  redact: check.callable,
};
const { anything } = check;
const FACTORY = { inject: anything, useFactory: check.callable, useClass: anything, useExisting: anything };

const NO_GUARDS =
  '`guards` needs at least one guard, because the dashboard shows payloads. If a global guard or a proxy protects it, ' +
  'set `allowUnguarded: true`.';

/** @internal */
export function checkStaticOptions(options: JetStreamDashboardMount & JetStreamDashboardOptions): void {
  refuse(check.object({ ...MOUNT, ...OPTIONS })(options, ''));
  if (isUnguarded(options)) refuse([NO_GUARDS]);
}

/** @internal */
export function checkAsyncOptions(options: JetStreamDashboardAsyncOptions): void {
  refuse(misplaced(options, OPTIONS, 'must be returned by the factory, not set next to it.'));
  refuse(check.object({ ...MOUNT, ...FACTORY })(options, ''));
  if (isUnguarded(options)) refuse([`${NO_GUARDS} Set these next to the factory, not in its result.`]);
}

/** @internal */
export function checkFactoryResult(options: JetStreamDashboardOptions): void {
  refuse(misplaced(options, MOUNT, 'must be set next to the factory, because Nest needs it before the factory runs.'));
  refuse(check.object(OPTIONS)(options, ''));
}

function isUnguarded({ guards = [], allowUnguarded }: JetStreamDashboardMount): boolean {
  return guards.length === 0 && !allowUnguarded;
}

function misplaced(options: unknown, fields: object, fix: string): string[] {
  const given = Object.keys(fields).filter((name) => check.isObject(options) && options[name] !== undefined);
  return given.map((name) => `\`${name}\` ${fix}`);
}

function refuse(problems: string[]): void {
  refuseIfAny(problems.map((problem) => `JetStreamDashboardModule: ${problem}`));
}
