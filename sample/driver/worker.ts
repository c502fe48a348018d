import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { until } from './until.js';

/** PGlite alone can take many seconds on a busy machine. */
const START_MS = 60_000;
const MAX_LOG_LENGTH = 100_000;

/** The order service or the stock service, in a process of its own. */
export class Worker {
  log = '';
  private readonly process;

  constructor(
    readonly name: string,
    folder: 'service' | 'stock',
    urls?: { PAYMENTS_URL: string; MAIL_URL: string },
  ) {
    this.process = spawn(process.execPath, [join(__dirname, '..', folder, 'main.js')], {
      env: { ...process.env, ...urls, NO_COLOR: '1' },
    });
    for (const output of [this.process.stdout, this.process.stderr]) {
      output.setEncoding('utf8').on('data', (text: string) => (this.log = (this.log + text).slice(-MAX_LOG_LENGTH)));
    }
    // However the driver ends, no worker outlives it.
    process.once('exit', () => this.process.kill('SIGKILL'));
  }

  get running(): boolean {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  async ready(): Promise<void> {
    await until(`${this.name} to start`, () => !this.running || this.log.includes('[Worker] Waiting for'), START_MS);
    if (!this.running) throw new Error(`${this.name} did not start`);
  }

  async stop(): Promise<void> {
    this.process.kill('SIGTERM');
    await until(`${this.name} to exit`, () => !this.running);
  }
}
