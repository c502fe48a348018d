import * as first from 'nest-jetstream';
import { JetStreamClientProxy, NonRetryableError, RetryAfter } from 'nest-jetstream';
import { firstValueFrom } from 'rxjs';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';

/** The package as an application has it that loads both the CJS and the ESM build. */
function secondCopy() {
  let copy!: typeof first;
  jest.isolateModules(() => void (copy = jest.requireActual('nest-jetstream')));
  return copy;
}

const failureOf = (work: Promise<unknown>) => work.catch((error: unknown) => error);

it('each error has its name and code, and is an instance of its class in both copies and of no other', async () => {
  const nats = await startNats();
  const { app, admin, publisher } = await startApp(nats, { controllers: [handler('jobs.>', {}, () => {})] });
  const errors = {
    JetStreamConfigurationError: await failureOf(startApp(nats, { service: 'no spaces' })),
    JetStreamAdminError: await failureOf(admin.redrive({ consumer: 'nobody' })),
    PublishError: await failureOf(publisher.publish('nowhere')),
    RequestError: await failureOf(firstValueFrom(app.get(JetStreamClientProxy).send('nobody', 1))),
    BrokerError: await app.close().then(() => failureOf(admin.listDeadLetters())),
    NonRetryableError: new NonRetryableError('no'),
    RetryAfter: new RetryAfter('1s'),
  };
  const names = Object.keys(errors) as (keyof typeof errors)[];
  const second = secondCopy();

  expect(second.PublishError).not.toBe(first.PublishError);
  for (const name of names) {
    expect(errors[name]).toMatchObject({ name });
    for (const copy of [first, second])
      expect(names.filter((type) => errors[name] instanceof copy[type])).toEqual([name]);
  }
  expect(errors).toMatchObject({
    JetStreamConfigurationError: { code: 'invalid-configuration' },
    JetStreamAdminError: { code: 'not-found' },
    BrokerError: { failure: 'closed' },
  });
});

it("an application's subclass does not take other errors for its own", () => {
  class OutOfStock extends NonRetryableError {}

  expect(new OutOfStock()).toBeInstanceOf(secondCopy().NonRetryableError);
  expect(new OutOfStock()).toBeInstanceOf(OutOfStock);
  expect(new NonRetryableError()).not.toBeInstanceOf(OutOfStock);
});
