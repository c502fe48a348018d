import { PGlite } from '@electric-sql/pglite';
import { jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import { Database } from '../shared/database.js';
import { PaymentGateway } from './payment.gateway.js';
import { PaymentsModule } from './payments.module.js';

// PGlite takes seconds to start, so the tests share one, and each has an order of its own.
const pglite = new PGlite();
beforeAll(() => pglite.waitReady, 180_000);
afterAll(() => pglite.close());

const charge = jest.fn<PaymentGateway['charge']>();
let harness: JetStreamTestHarness;

beforeEach(async () => {
  charge.mockReset().mockResolvedValue('charged');
  harness = await JetStreamTestHarness.create(
    Test.createTestingModule({ imports: [PaymentsModule] })
      .overrideProvider(PaymentGateway)
      .useValue({ charge })
      .overrideProvider(Database)
      .useValue(new Database(pglite)),
    { stallTimeout: '30s' },
  );
});

afterEach(() => harness.close());

it('charges an order and replies', async () => {
  const results = await harness.publish('payments.42.charge', { cents: 1999 });

  expect(results).toMatchObject([{ status: 'acked' }]);
  expect(harness.published('orders.>')).toMatchObject([{ subject: 'orders.42.charged' }]);
});

it('tries again when the provider fails', async () => {
  charge.mockRejectedValueOnce(new Error('The provider is down'));

  const first = await harness.publish('payments.43.charge', { cents: 1999 });
  expect(first).toMatchObject([{ status: 'retrying', error: { message: 'The provider is down' } }]);

  const later = await harness.advance('1s');
  expect(later).toMatchObject([{ status: 'acked', attempt: 2 }]);
});

it('never charges an invalid amount', async () => {
  await harness.publish('payments.44.charge', { cents: 'plenty' });

  expect(harness.deadLetters()).toMatchObject([{ subject: 'payments.44.charge', reason: 'invalid' }]);
  expect(charge).not.toHaveBeenCalled();
});

it('charges once when the command is delivered twice', async () => {
  const [first] = await harness.publish('payments.45.charge', { cents: 1999 });

  const again = await harness.redeliver(first!);

  expect(again).toMatchObject([{ status: 'acked' }]);
  expect(charge).toHaveBeenCalledTimes(1);
});

it('refunds nothing for an order that was not charged', async () => {
  await harness.publish('payments.46.refund', {});

  expect(harness.deadLetters()).toMatchObject([{ error: { message: 'Order 46 was not charged' } }]);
});
