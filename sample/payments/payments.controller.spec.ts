import { jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { Outbox } from 'nest-jetstream/sql';
import { createJetStreamContext } from 'nest-jetstream/testing';
import { ChargeCard } from '../contracts/index.js';
import { Database } from '../shared/database.js';
import { PaymentGateway } from './payment.gateway.js';
import { PaymentsController } from './payments.controller.js';

it('lets the transport cancel a charge', async () => {
  const charge = jest.fn<PaymentGateway['charge']>();
  const module = await Test.createTestingModule({
    controllers: [PaymentsController],
    providers: [
      { provide: PaymentGateway, useValue: { charge } },
      { provide: Database, useValue: { query: () => ({ rows: [] }), transaction: jest.fn() } },
      { provide: Outbox, useValue: {} },
    ],
  }).compile();
  const ctx = createJetStreamContext({ contract: ChargeCard, params: { orderId: '42' }, payload: { cents: 1999 } });

  await module.get(PaymentsController).charge(ctx);

  expect(charge.mock.lastCall?.[1]).toBe(ctx.signal);
});
