import { Test } from '@nestjs/testing';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import { expect, it } from 'vitest';
import { OrdersModule } from './services.mjs';

it('says that the decorator metadata is missing', async () => {
  await expect(JetStreamTestHarness.create(Test.createTestingModule({ imports: [OrdersModule] }))).rejects.toThrow(
    /OrdersController was compiled without decorator metadata.*unplugin-swc/,
  );
});
