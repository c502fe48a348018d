import { type ChildProcess, spawn } from 'node:child_process';
import { join } from 'node:path';
import { until } from './until.js';

/** PGlite alone can take many seconds on a busy machine. */
const START_MS = 120_000;
const MAX_LOG_LENGTH = 100_000;

/** One instance of a service, in a process of its own. */
export class Service {
  /** The output of all its runs. */
  log = '';
  url = '';
  private child?: ChildProcess;

  constructor(readonly name: 'orders' | 'payments' | 'stock') {
    // However the driver ends, no service outlives it.
    process.once('exit', () => this.child?.kill('SIGKILL'));
  }

  get isRunning(): boolean {
    return this.child?.exitCode === null && this.child.signalCode === null;
  }

  async start(PROVIDER_URL: string): Promise<void> {
    const { PGLITE_DIR } = process.env;
    const folder = PGLITE_DIR && join(PGLITE_DIR, this.name);
    const env = { ...process.env, PROVIDER_URL, PGLITE_DIR: folder, HOST: '127.0.0.1', PORT: '0', NO_COLOR: '1' };
    const child = spawn(process.execPath, [join(__dirname, '..', this.name, 'main.js')], { env });
    this.child = child;
    this.url = '';
    for (const output of [child.stdout, child.stderr]) {
      output.setEncoding('utf8').on('data', (text: string) => {
        this.log = (this.log + text).slice(-MAX_LOG_LENGTH);
        this.url ||= /Listening at (\S+)/.exec(text)?.[1] ?? '';
      });
    }
    await until(`${this.name} to start`, () => this.url || !this.isRunning, START_MS);
    if (!this.isRunning) throw new Error(`${this.name} did not start`);
  }

  async stop(signal: 'SIGTERM' | 'SIGKILL' = 'SIGTERM'): Promise<void> {
    this.child?.kill(signal);
    await until(`${this.name} to exit`, () => !this.isRunning);
  }

  async get<Body>(path: string): Promise<Body> {
    return this.request<Body>(path, {});
  }

  async post<Body>(path: string, body: object): Promise<Body> {
    const headers = { 'content-type': 'application/json' };
    return this.request<Body>(path, { method: 'POST', headers, body: JSON.stringify(body) });
  }

  private async request<Body>(path: string, init: RequestInit): Promise<Body> {
    const response = await fetch(this.url + path, init);
    if (!response.ok) throw new Error(`${this.name} answered ${response.status} to ${path}: ${await response.text()}`);
    return (await response.json()) as Body;
  }
}
