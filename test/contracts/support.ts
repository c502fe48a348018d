import { Controller } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { JetStreamHandler } from 'nest-jetstream';
import type { MessageContract, StandardSchema } from 'nest-jetstream/contracts';

/** A controller with one handler, whose subject is a contract, or text with `messages` among its options. */
export function typedHandler(
  subject: MessageContract | string,
  options: object,
  run: (payload: any, ctx: any) => unknown,
) {
  @Controller()
  class TypedController {
    @JetStreamHandler(subject as string, options)
    handle(@Payload() payload: unknown, @Ctx() ctx: unknown) {
      return run(payload, ctx);
    }
  }
  return TypedController;
}

/** A schema that accepts every payload once `before` has finished with it. */
export const schemaThatAwaits = (before: (payload: any) => unknown): StandardSchema<any> => ({
  '~standard': {
    version: 1,
    vendor: 'test',
    validate: async (value) => {
      await before(value);
      return { value };
    },
  },
});

export const failureOf = (work: Promise<unknown>): Promise<any> =>
  work.then(
    () => Promise.reject(new Error('It did not fail')),
    (error) => error,
  );
