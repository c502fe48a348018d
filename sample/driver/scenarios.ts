import { setTimeout as sleep } from 'node:timers/promises';
import type { Finding, Stage } from './stage.js';
import { until } from './until.js';

const SHIPPED = 'placed, reserve, reserved, charge, charged, ship, shipped';

/** Each scenario gets an order id that is new. */
export const scenarios: Record<string, (stage: Stage, id: string) => Promise<Finding[]>> = {
  'A checkout': checkout,
  'The same checkout, posted twice at once': twoStarts,
  'An article that is sold out': soldOut,
  'A declined card': declined,
  'A charge that succeeds after the timeout': lateSuccess,
  'A timer that fires too late': staleTimer,
  'A reply that comes early, while the stock service is down': earlyReply,
  'A flaky provider': flakyProvider,
  'An outage of the provider': outage,
  'A poison message': poisonMessage,
  // Windows has no SIGTERM.
  ...(process.platform !== 'win32' && { 'A slow charge, and a deploy in the middle of it': deploy }),
  'SIGKILL for every process in the middle of a charge': crash,
  'The books': (stage) => stage.audit(),
};

async function checkout(stage: Stage, id: string): Promise<Finding[]> {
  await stage.shop.checkOut(id, 'mug', 2);
  return stage.outcomeOf(id, 'shipped', SHIPPED);
}

async function twoStarts(stage: Stage, id: string): Promise<Finding[]> {
  const { shop } = stage;
  await Promise.all([shop.orders[0], shop.orders.at(-1)].map((instance) => shop.checkOut(id, 'mug', 1, instance)));
  return stage.outcomeOf(id, 'shipped', SHIPPED);
}

async function soldOut(stage: Stage, id: string): Promise<Finding[]> {
  await stage.shop.checkOut(id, 'rug', 2);
  return stage.outcomeOf(id, 'cancelled', 'placed, reserve, sold-out, release');
}

async function declined(stage: Stage, id: string): Promise<Finding[]> {
  stage.shop.provider.script(id, () => 402);
  await stage.shop.checkOut(id, 'mug', 3);
  return stage.outcomeOf(id, 'cancelled', 'placed, reserve, reserved, charge, declined, release');
}

async function lateSuccess(stage: Stage, id: string): Promise<Finding[]> {
  const answer = stage.shop.provider.hold(id);
  await stage.shop.checkOut(id, 'ticket', 2);
  await stage.untilStep(id, 'release');
  answer();
  const steps = 'placed, reserve, reserved, charge, payment-timed-out, release, charged, refund, refunded';
  return stage.outcomeOf(id, 'refunded', steps);
}

async function staleTimer(stage: Stage, id: string): Promise<Finding[]> {
  await stage.shop.checkOut(id, 'mug', 1);
  await stage.untilStep(id, 'shipped');
  // The real race is too short to hit on purpose, so this is the message that the timer would be.
  await stage.shop.publish(`orders.${id}.payment-timed-out`, {});
  await stage.settled();
  return stage.outcomeOf(id, 'shipped', `${SHIPPED}, payment-timed-out`);
}

async function earlyReply(stage: Stage, id: string): Promise<Finding[]> {
  const { shop } = stage;
  await shop.stock.stop();
  const { cents } = await shop.checkOut(id, 'mug', 1);
  await stage.untilStep(id, 'reserve');
  // Somebody else takes the payment, so the saga's own command will be a duplicate, and gets no reply.
  await shop.publish(`payments.${id}.charge`, { cents });
  await stage.untilStep(id, 'charged');
  await shop.start();
  // That duplicate is committed together with the command to ship, so the two have no order.
  return stage.outcomeOf(id, 'shipped', 'placed, reserve, charged, reserved, ship, shipped', 'charge');
}

async function flakyProvider(stage: Stage, id: string): Promise<Finding[]> {
  stage.shop.provider.script(id, (nth) => (nth < 3 ? 503 : 204));
  const outcome = await checkout(stage, id);

  const { calls } = stage.shop.provider.accountOf(id);
  const waits = calls.slice(1).map((call, index) => call.startedAt - calls[index]!.startedAt);
  const seen = `the provider answered ${calls.map(({ status }) => status).join(', ')}`;
  const backedOff = [250, 500].every((least, index) => (waits[index] ?? 0) >= least);
  return [[`${seen}; the retries waited ${waits.map(seconds).join(' and ')}`, backedOff], ...outcome];
}

async function outage(stage: Stage): Promise<Finding[]> {
  const { shop } = stage;
  const ids = Array.from({ length: 8 }, () => stage.newOrderId());
  let isDown = true;
  for (const id of ids) shop.provider.script(id, () => (isDown ? 503 : 204));
  await Promise.all(ids.map((id) => shop.checkOut(id, 'mug', 1)));
  await until('the circuit breaker to open', async () => {
    const { consumers } = await stage.admin('payments').status();
    return consumers.some(({ circuitBreaker }) => circuitBreaker?.state === 'open');
  });
  // Without the breaker, a charge would use its five attempts in under two seconds.
  await sleep(3000);
  const calls = ids.flatMap((id) => shop.provider.accountOf(id).calls).length;
  isDown = false;

  const findings = [];
  for (const id of ids) findings.push(...(await stage.outcomeOf(id, 'shipped', SHIPPED)));
  const broken = findings.filter(([, held]) => !held);
  const letters = (await stage.deadLetters()).length;
  return [
    [`the circuit breaker opened; failed calls: ${calls}, dead letters: ${letters}`, letters === 0],
    [`all ${ids.length} orders were then charged once and shipped`, broken.length === 0],
    ...broken,
  ];
}

async function poisonMessage(stage: Stage, id: string): Promise<Finding[]> {
  const payload = { cents: 'plenty' };
  await stage.shop.publish(`payments.${id}.charge`, payload);

  const letter = await until('a dead letter', async () =>
    (await stage.deadLetters()).find(({ subject }) => subject.includes(id)),
  );
  const data = Buffer.from(letter.data).toString();
  const { calls } = stage.shop.provider.accountOf(id);
  return [
    [`${data} is a dead letter with the reason "${letter.reason}"`, data === JSON.stringify(payload)],
    [
      `attempts: ${letter.attempts}, calls to the provider: ${calls.length}`,
      letter.attempts === 1 && calls.length === 0,
    ],
  ];
}

async function deploy(stage: Stage, id: string): Promise<Finding[]> {
  const { shop } = stage;
  const consumer = () => shop.server.consumers.info('PAYMENTS', 'charge');
  const before = await consumer();
  const ackWaitMs = before.config.ack_wait! / 1e6;
  const { answer, calls } = await startCharge(stage, id);
  await sleep(1.25 * ackWaitMs);

  const stopped = shop.payments.stop();
  await sleep(500);
  const hasWaited = shop.payments.isRunning;
  const took = performance.now() - calls[0]!.startedAt;
  answer();
  await stopped;
  await shop.start();

  const outcome = await stage.outcomeOf(id, 'shipped', SHIPPED);
  const deliveries = (await consumer()).delivered.consumer_seq - before.delivered.consumer_seq;
  return [
    [`it took ${seconds(took)} with an ack wait of ${seconds(ackWaitMs)}; deliveries: ${deliveries}`, deliveries === 1],
    [
      `after SIGTERM, payments waited for the answer; calls to the provider: ${calls.length}`,
      hasWaited && calls.length === 1,
    ],
    ...outcome,
  ];
}

async function crash(stage: Stage, id: string): Promise<Finding[]> {
  const { answer, calls } = await startCharge(stage, id);
  await Promise.all(stage.shop.services.map((service) => service.stop('SIGKILL')));
  // The provider takes the money, and nobody is left to hear it.
  answer();
  await stage.shop.start();

  const outcome = await stage.outcomeOf(id, 'shipped', SHIPPED);
  return [
    [`after the restart, the call was repeated; calls to the provider: ${calls.length}`, calls.length > 1],
    ...outcome,
  ];
}

/** Checks out, and resolves when the charge hangs at the provider. */
async function startCharge({ shop }: Stage, id: string) {
  const answer = shop.provider.hold(id);
  const { calls } = shop.provider.accountOf(id);
  await shop.checkOut(id, 'mug', 1);
  await until('the charge to start', () => calls.length);
  return { answer, calls };
}

const seconds = (ms: number) => `${(ms / 1000).toFixed(2)} s`;
