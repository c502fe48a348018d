import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { JetStreamModule, type JetStreamModuleOptions } from 'nest-jetstream';
import {
  type JetStreamHttpTestHarnessOptions,
  JetStreamTestHarness,
  type JetStreamTestHarnessOptions,
} from 'nest-jetstream/testing';
import { onCleanup } from '../support/cleanup';

const quiet = { log() {}, warn() {}, error() {} };

export function builderWith({
  controllers,
  providers,
  imports: others = [],
  ...options
}: ModuleMetadata & Partial<JetStreamModuleOptions>) {
  const imports = [JetStreamModule.forRoot({ service: 'shop', ...options }), ...others];
  return Test.createTestingModule({ imports, controllers, providers }).setLogger(quiet);
}

export async function startHarness(module: Parameters<typeof builderWith>[0], options?: JetStreamTestHarnessOptions) {
  const harness = await JetStreamTestHarness.create(builderWith(module), options);
  onCleanup(() => harness.close());
  return harness;
}

export async function startHybrid<App extends INestApplication = INestApplication>(
  module: Parameters<typeof builderWith>[0],
  options: JetStreamHttpTestHarnessOptions<App>,
) {
  const harness = await JetStreamTestHarness.create(builderWith(module), options);
  onCleanup(() => harness.close());
  return harness;
}
