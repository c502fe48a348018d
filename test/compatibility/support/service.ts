import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { JetStreamStreamOptions } from 'nest-jetstream';
import { type Nats, startNats } from '../../support/nats-server';
import type { Message, WorkerConfig } from '../worker/protocol';
import type { Build } from './builds';
import { PATIENCE, WorkerProcess } from './worker-process';

type Settings = Omit<WorkerConfig, 'folder' | 'url'>;

export const MAX_PAYLOAD = 65_536;

/** The duplicate window is short, so that a test can publish an id again. */
export const JOBS: JetStreamStreamOptions = { name: 'JOBS', subjects: ['jobs.>'], duplicate_window: '100ms' };

/** Holds what transactional handlers publish through the outbox. */
export const DONE: JetStreamStreamOptions = { name: 'DONE', subjects: ['done.>'] };

export const jobs = (subject: string, numbers: number[]): Message[] => numbers.map((n) => ({ subject, job: { n } }));

/** One service on a server of its own. Any build can run it. */
export class Service {
  private constructor(
    readonly nats: Nats,
    private readonly settings: Settings,
  ) {}

  static async create(settings: Settings) {
    return new Service(await startNats(`max_payload: ${MAX_PAYLOAD}`), settings);
  }

  spawn({ folder }: Build, overrides: Partial<Settings> = {}) {
    const module = { streams: [JOBS, DONE], ...this.settings.module, ...overrides.module };
    return new WorkerProcess({ ...this.settings, ...overrides, module, folder, url: this.nats.url });
  }

  async start(build: Build, overrides: Partial<Settings> = {}) {
    const worker = this.spawn(build, overrides);
    await worker.ready();
    return worker;
  }

  /** Runs the build's own command line, and returns its JSON. */
  async cli({ folder }: Build, line: string) {
    const { bin } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
    const args = [join(folder, bin['nest-jetstream']), ...line.split(' '), '--json'];
    const env = { NATS_URL: this.nats.url, NEST_JETSTREAM_SERVICE: 'shop' };
    const { stdout } = await promisify(execFile)(process.execPath, args, { env, timeout: PATIENCE });
    return JSON.parse(stdout);
  }

  /** The creation time of each stream and durable consumer, by name. It differs after a rename or a recreation. */
  async topology() {
    const { jsm } = this.nats;
    const created: Record<string, string> = {};
    for await (const stream of jsm.streams.list()) {
      const { name } = stream.config;
      created[name] = stream.created;
      for await (const consumer of jsm.consumers.list(name)) {
        if (consumer.config.durable_name) created[`${name} > ${consumer.name}`] = consumer.created;
      }
    }
    return created;
  }

  /** The subjects on which a stream holds messages. */
  async subjectsIn(stream: string, filter = '>') {
    const { state } = await this.nats.jsm.streams.info(stream, { subjects_filter: filter });
    return Object.keys(state.subjects ?? {});
  }

  /** Every message of a stream from which nothing was deleted, in order. */
  async messagesIn(stream: string) {
    const { streams } = this.nats.jsm;
    const { state } = await streams.info(stream);
    const messages = [];
    for (let seq = 1; seq <= state.last_seq; seq++) {
      const { subject, header, data } = (await streams.getMessage(stream, { seq }))!;
      const { n } = JSON.parse(Buffer.from(data).toString());
      messages.push({ subject, n: n as number, headers: Object.fromEntries(header) });
    }
    return messages;
  }
}
