import { jest } from '@jest/globals';
import { BaseRpcContext } from '@nestjs/microservices';
import { createJetStreamContext } from 'nest-jetstream/testing';

it.each(['common', 'core', 'microservices', 'platform-express', 'testing'])('has @nestjs/%s 12', (name) => {
  const { version } = jest.requireActual<{ version: string }>(`@nestjs/${name}/package.json`);

  expect(version).toMatch(/^12\./);
});

// This folder would find its own install even with no resolver; lib/ would not.
it('loads the same Nest in the library', () => {
  expect(createJetStreamContext()).toBeInstanceOf(BaseRpcContext);
});
