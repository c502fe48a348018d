import { Controller } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import {
  type CronTick,
  JetStreamAdmin,
  type JetStreamContext,
  JetStreamCron,
  type JetStreamCronOptions,
  JetStreamHealthIndicator,
} from 'nest-jetstream';
import type { JetStreamTestHarness } from 'nest-jetstream/testing';
import { startHarness } from '../harness/start';
import { startApp } from '../support/app';
import type { Nats } from '../support/nats-server';
import { range } from '../support/wait';

export const STREAM = 'njs1-cron-shop';
export const CONSUMER = 'shop-cron-report';
export const TICKS = '_NJS1.cron.shop.tick.report';
export const SCHEDULE = '_NJS1.cron.shop.schedule.report';
export const EVERY_SECOND = '* * * * * *';
/** A Tuesday. */
export const NOW = '2030-01-01T00:10:00Z';

/** A controller with the cron handler `report`. It records the due time of each run, whichever instance has it. */
export function cron(
  expression: string,
  options: Partial<JetStreamCronOptions> = {},
  run: (tick: CronTick, ctx: JetStreamContext) => unknown = () => {},
) {
  const due: string[] = [];
  const newControllers = () => {
    @Controller()
    class Reports {
      @JetStreamCron(expression, { name: 'report', ...options })
      run(@Payload() tick: CronTick, @Ctx() ctx: JetStreamContext) {
        due.push(tick.dueAt);
        return run(tick, ctx);
      }
    }
    return [Reports];
  };
  return {
    get controllers() {
      return newControllers();
    },
    due,
    /** The due times as `MM-DD hh:mm`, in UTC. */
    days: () => due.map((at) => at.slice(5, 16).replace('T', ' ')),
    /** The due times as `hh:mm`, in UTC. */
    times: () => due.map((at) => at.slice(11, 16)),
  };
}

export type Job = ReturnType<typeof cron>;

/** A harness with no handler. It keeps the broker and the clock while instances come and go. */
export async function startSystem(now = NOW) {
  const system = await startHarness({}, { now });
  const deploy = ({ controllers }: Job) => startHarness({ controllers }, { shareBrokerWith: system });
  return { system, deploy };
}

type Application = Pick<JetStreamTestHarness, 'get'>;

export const statusOf = async (app: Application, stallAfter?: number) =>
  (await app.get(JetStreamAdmin).status({ stallAfter })).consumers.find(({ consumer }) => consumer === CONSUMER)!;

export const healthOf = async (app: Application, stallAfter?: number) =>
  (await app.get(JetStreamHealthIndicator).check('jetstream', { stallAfter })).jetstream;

/** Checks that the due times are consecutive seconds, each once. */
export function expectEverySecondOnce(due: readonly string[]) {
  const sorted = [...due].sort();
  expect(sorted).toEqual(range(due.length).map((n) => new Date(Date.parse(sorted[0]!) + n * 1000).toISOString()));
}

/** Puts a schedule in force as an instance would have, `ago` milliseconds ago, so that a test need not wait for a tick. */
export async function backdate({ js }: Pick<Nats, 'js'>, expression: string, ago: number, missed = 'latest') {
  await js.publish(SCHEDULE, JSON.stringify({ v: 1, expression, timeZone: 'UTC', missed, since: Date.now() - ago }));
}

/** Returns a daily expression whose ticks are half a day away from now. */
export const farFromNow = () => `0 ${(new Date().getUTCHours() + 12) % 24} * * *`;

export const DAY = 86_400_000;
/** Starts an instance on a real server. */
export const start = (nats: { url: string }, { controllers }: Job) => startApp(nats, { controllers, streams: [] });

/** Leaves a daily schedule on the server that has been down for some days. */
export async function leaveMissed(
  nats: Pick<Nats, 'url' | 'js'>,
  expression: string,
  days: number,
  missed: 'latest' | 'all' = 'latest',
) {
  const { app } = await start(nats, cron(expression, { missed }));
  await statusOf(app);
  await app.close();
  await backdate(nats, expression, days * DAY, missed);
}
