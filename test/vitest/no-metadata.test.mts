import { Test } from '@nestjs/testing';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import { expect, it } from 'vitest';
import { OrdersModule } from './services.mjs';

it('says that the decorator metadata is missing', async () => {
  const errors: unknown[] = [];
  const logger = { log() {}, warn() {}, error: (line: unknown) => errors.push(line) };
  const builder = Test.createTestingModule({ imports: [OrdersModule] }).setLogger(logger);

  await (await JetStreamTestHarness.create(builder)).close();

  expect(errors.join()).toMatch(/OrdersController was compiled without decorator metadata.*unplugin-swc/);
});
