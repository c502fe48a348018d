import type { INestApplicationContext } from '@nestjs/common';
import type { Pool } from 'pg';
import { library, sqlLibrary } from './build';
import type { Message } from './protocol';

/** What a test can ask the application to do. */
export function commandsOf(app: INestApplicationContext, pool: Pool | undefined) {
  return {
    status: () => app.get(library.JetStreamAdmin).status(),

    publish: ({ subject, job, ...options }: Message) =>
      app.get(library.JetStreamPublisher).publish(subject, job, options),

    /** The process dies at the commit, so its relay has no time to publish the rows. */
    async writeOutboxAndCrash(messages: Message[]): Promise<void> {
      const tx = await pool!.connect();
      await tx.query('begin');
      for (const { subject, job, ...options } of messages) {
        await app.get(sqlLibrary.Outbox).publish(tx, subject, job, options);
      }
      await tx.query('commit');
      process.kill(process.pid, 'SIGKILL');
    },
  };
}

export type Commands = ReturnType<typeof commandsOf>;
