import { Controller, Inject, type Type } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import type { JetStreamContext, JetStreamHandlerOptions } from 'nest-jetstream';
import type { Outbox } from 'nest-jetstream/sql';
import type { PoolClient } from 'pg';
import { config, library, report, sqlLibrary } from './build';
import type { Job, Run } from './protocol';

export function controllerFor(subject: string, options: JetStreamHandlerOptions): Type {
  return options.transactional ? transactionalController(subject, options) : plainController(subject, options);
}

function plainController(subject: string, options: JetStreamHandlerOptions): Type {
  @Controller()
  class JobsController {
    @library.JetStreamHandler(subject, options)
    run(@Payload() job: Job, @Ctx() ctx: JetStreamContext): Promise<void> {
      return runJob(job, ctx);
    }
  }
  return JobsController;
}

/** Its handler writes before the job can fail, so a write that is not rolled back shows as a second effect. */
function transactionalController(subject: string, options: JetStreamHandlerOptions): Type {
  @Controller()
  class TransactionalJobsController {
    constructor(@Inject(sqlLibrary.Outbox) private readonly outbox: Outbox) {}

    @library.JetStreamHandler(subject, options)
    async run(@Payload() job: Job, @Ctx() ctx: JetStreamContext, @sqlLibrary.Tx() tx: PoolClient): Promise<void> {
      await tx.query('insert into effects (name, n) values ($1, $2)', [ctx.subject, job.n]);
      await this.outbox.publish(tx, `done.${ctx.subject}`, { n: job.n }, { key: ctx.key });
      await runJob(job, ctx);
    }
  }
  return TransactionalJobsController;
}

async function runJob(job: Job, ctx: JetStreamContext): Promise<void> {
  reportRun('start', job, ctx);
  if (config.crashing?.includes(job.n)) process.kill(process.pid, 'SIGKILL');
  if (config.hanging?.includes(job.n)) await new Promise(() => {});
  if (config.failing?.includes(job.n) || ctx.attempt <= (job.failures ?? 0)) {
    reportRun('failure', job, ctx);
    throw new Error(`job ${job.n} failed at attempt ${ctx.attempt}`);
  }
  reportRun('success', job, ctx);
}

function reportRun(event: Run['event'], job: Job, ctx: JetStreamContext): void {
  const { attempt, id, subject, sequence, key, fencingToken: token } = ctx;
  const at = Number(process.hrtime.bigint()) / 1e6;
  report({ ...job, event, at, attempt, id, subject, sequence, key, token, headers: Object.fromEntries(ctx.headers) });
}
