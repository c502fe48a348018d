// Nest's preview mode builds no provider, so it cannot give the options of `forRootAsync`. This file uses Nest's scanner
// and injector, as its testing module does, to build the options and what they inject, and nothing else.
import { ApplicationConfig, MetadataScanner, type ModulesContainer, NestContainer, NestFactory } from '@nestjs/core';
import { Injector } from '@nestjs/core/injector/injector.js';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import { NoopGraphInspector } from '@nestjs/core/inspector/noop-graph-inspector.js';
import { DependenciesScanner } from '@nestjs/core/scanner.js';
import { transformPatternToRoute } from '@nestjs/microservices/utils/transform-pattern.utils.js';
import { JetStreamConfigurationError, refuseIfAny } from '../core/errors.js';
import type { Route } from '../core/runtime/route.js';
import { acceptingContracts } from '../features/contracts/contract.js';
import { type JetStreamModuleOptions, type ModuleSettings, toSettings } from '../options/module-options.js';
import { checkHandlers, controllerMethods, providerProblems } from './discovery.js';
import { eventPatternMethods } from './event-patterns.js';
import { type DescribedRequest, describeRequests } from './message-patterns.js';
import { connectionOfOptions } from './named-connection.js';
import { toDescribedRoute } from './routes.js';
import { OPTIONS } from './tokens.js';

/** One connection of an application that was read, and not started. */
export interface DescribedConnection {
  /** `undefined` for the default connection. */
  readonly name: string | undefined;
  readonly settings: ModuleSettings;
  /** The handlers. They cannot be called. */
  readonly routes: readonly Route[];
  /** The patterns of the `@MessagePattern` methods that it serves. */
  readonly requests: readonly DescribedRequest[];
}

/** @nestjs/config fills `ConfigService` from these providers. Nothing injects them, so they are built by name. */
const CONFIG_LOADERS: readonly unknown[] = ['VALIDATED_ENV_LOADER', 'CONFIGURATION_LOADER'];

const toSubject = acceptingContracts(transformPatternToRoute);

/**
 * Keeps every application in this process from starting, because a `main.js` would begin to handle messages. Resolves
 * with the root module of the first one that tries.
 */
export function interceptStart(): Promise<unknown> {
  return new Promise((resolve) => {
    const hold = (root: unknown): Promise<never> => new Promise(() => resolve(root));
    Object.assign(NestFactory, { create: hold, createMicroservice: hold, createApplicationContext: hold });
  });
}

/**
 * Reads an application's connections from its root module, with no server and no database.
 *
 * @throws JetStreamConfigurationError for a mistake that would fail the application's start.
 */
export async function readApplication(root: object): Promise<DescribedConnection[]> {
  const config = new ApplicationConfig();
  const container = new NestContainer(config);
  await new DependenciesScanner(container, new MetadataScanner(), NoopGraphInspector, config).scan(root as never);
  await buildOptions(container.getModules());
  return describeConnections(container.getModules());
}

/** Like `readApplication`, for modules whose options are already built, such as those of a running application. */
export function describeConnections(modules: ModulesContainer): DescribedConnection[] {
  const connections = providersOf(modules)
    .filter(({ provider }) => isOptions(provider.token))
    .map(({ provider }) => ({
      name: connectionOfOptions(provider.token),
      settings: toSettings(provider.instance as JetStreamModuleOptions),
    }));
  if (connections.length === 0) {
    throw new JetStreamConfigurationError('The module does not import JetStreamModule. Name the root module.');
  }
  const names = connections.map(({ name }) => name);
  const hasEventPatterns = connections.some(({ settings }) => settings.eventPatterns);
  const methods = [...controllerMethods(modules), ...(hasEventPatterns ? eventPatternMethods(modules, toSubject) : [])];
  return connections.map(({ name, settings }) => {
    const { handlers, problems } = checkHandlers(methods, settings, name, names);
    refuseIfAny([...providerProblems(modules), ...problems]);
    return {
      name,
      settings,
      routes: (settings.consume ? handlers : []).map((handler) => toDescribedRoute(handler, settings)),
      requests: name === undefined ? describeRequests(modules, settings, toSubject) : [],
    };
  });
}

async function buildOptions(modules: ModulesContainer): Promise<void> {
  const injector = new Injector();
  const providers = providersOf(modules);
  for (const { module, provider } of providers) injector.loadPrototype(provider, module.providers);
  for (const { module, provider } of providers) {
    if (CONFIG_LOADERS.includes(provider.token)) await injector.loadProvider(provider, module);
  }
  for (const { module, provider } of providers) {
    if (isOptions(provider.token)) await injector.loadProvider(provider, module);
  }
}

function providersOf(modules: ModulesContainer): { module: Module; provider: InstanceWrapper<unknown> }[] {
  return [...modules.values()].flatMap((module) =>
    [...module.providers.values()].map((provider) => ({ module, provider })),
  );
}

function isOptions(token: unknown): boolean {
  return token === OPTIONS || connectionOfOptions(token) !== undefined;
}
