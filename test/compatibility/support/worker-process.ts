import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { onCleanup } from '../../support/cleanup';
import { until } from '../../support/wait';
import type { Commands } from '../worker/commands';
import type { Message, Report, Run, WorkerConfig } from '../worker/protocol';

const PROGRAM = join(__dirname, '../../../build/compatibility/main.js');

/** Long enough for a busy machine. A test that passes never waits for it. */
export const PATIENCE = 60_000;

/** The program in ../worker as a real process, killed after the test. */
export class WorkerProcess {
  readonly exited: Promise<unknown>;
  private readonly child: ChildProcess;
  private readonly reports: Report[] = [];
  private stderr = '';
  private hasExited = false;
  private commandsSent = 0;

  constructor(config: WorkerConfig) {
    this.child = fork(PROGRAM, [JSON.stringify(config)], { silent: true, execArgv: [] });
    createInterface(this.child.stdout!).on('line', (line) => this.reports.push(JSON.parse(line)));
    this.child.stderr!.on('data', (chunk) => (this.stderr += chunk));
    this.exited = once(this.child, 'close').then(() => (this.hasExited = true));
    onCleanup(() => this.kill());
  }

  get runs() {
    return this.reports.filter((report): report is Run => 'attempt' in report);
  }

  get starts() {
    return this.runs.filter(({ event }) => event === 'start');
  }

  get successes() {
    return this.runs.filter(({ event }) => event === 'success');
  }

  get failures() {
    return this.runs.filter(({ event }) => event === 'failure');
  }

  /** What the module's `onError` was told. */
  get errors() {
    return this.reports.filter((report) => report.event === 'error');
  }

  ready() {
    return this.until(() => this.reports.some(({ event }) => event === 'ready'));
  }

  /** Waits for the condition. A failure says what the worker reported, and comes at once if the worker has ended. */
  async until<T>(condition: () => T | Promise<T>) {
    try {
      const { value } = await until(async () => {
        const hadExited = this.hasExited;
        const value = await condition();
        return value || hadExited ? { value } : undefined;
      }, PATIENCE);
      if (!value) throw new Error('The worker has ended.');
      return value;
    } catch (cause) {
      const errors = new Set(this.errors.map(({ source, message }) => `${source}: ${message}`));
      const started = `Last jobs started: ${numbersOf(this.starts).slice(-30)}`;
      throw new Error([`Still false: ${condition}`, started, ...errors, this.stderr].join('\n'), { cause });
    }
  }

  /** Waits until no consumer has a message left. A duplicate or a replay would have run by then. */
  async drained() {
    await this.until(async () => {
      const { consumers, inbox, outbox } = await this.status();
      const isEmpty = consumers.every(({ lag, unsettled, redriving }) => lag + unsettled + redriving === 0);
      return isEmpty && !inbox?.backlog && !outbox?.backlog;
    });
  }

  status() {
    return this.call('status');
  }

  publish(message: Message) {
    return this.call('publish', message);
  }

  async publishAll(messages: Message[]) {
    for (const message of messages) await this.publish(message);
  }

  /** Publishes an id again, once the stream's own deduplication lets it through. */
  async publishAgain(message: Message) {
    await this.until(async () => !(await this.publish(message)).duplicate);
  }

  async writeOutboxAndCrash(messages: Message[]) {
    const id = this.send('writeOutboxAndCrash', [messages]);
    await this.until(() => this.hasExited || this.replyTo(id));
    expect(this.replyTo(id)).toBeUndefined();
  }

  /** A graceful shutdown. */
  async stop() {
    this.child.kill('SIGTERM');
    await this.until(() => this.hasExited);
  }

  async kill() {
    this.child.kill('SIGKILL');
    await this.exited;
  }

  private async call<Name extends keyof Commands>(name: Name, ...args: Parameters<Commands[Name]>) {
    const id = this.send(name, args);
    const { result, error } = await this.until(() => this.replyTo(id));
    if (error) throw new Error(`${name} failed: ${error}`);
    return result as Awaited<ReturnType<Commands[Name]>>;
  }

  private send(name: keyof Commands, args: unknown[]) {
    const id = this.commandsSent++;
    // A worker that has ended shows in the wait for the reply, with its output.
    this.child.send({ id, name, args }, () => {});
    return id;
  }

  private replyTo(id: number) {
    return this.reports.filter((report) => report.event === 'reply').find((reply) => reply.id === id);
  }
}

export const numbersOf = (jobs: { n: number }[]) => jobs.map(({ n }) => n);
