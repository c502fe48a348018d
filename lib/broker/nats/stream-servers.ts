import type { StreamInfo } from '@nats-io/jetstream';
import type { ServerInfo } from '@nats-io/transport-node';
import { systemClock } from '../../util/clock.js';
import { ApiCode, failedWith, type StreamState, unless } from '../broker.js';
import type { JetStreamApi } from './api.js';
import { toStreamState } from './states.js';

/** How long a stream's state is used before it is read again. */
const STATE_LIFETIME = 5000;
/** How long the answer about a permission is kept. The server logs every test of one. */
const PERMISSION_LIFETIME = 60_000;
const MAX_ENTRIES = 1000;
/** The first version of each JetStream API level. 2.10 reports no level. */
const VERSION_OF_LEVEL = ['2.10', '2.11', '2.12', '2.12', '2.14', '2.15'];

interface Seen {
  readonly state: StreamState;
  readonly at: number;
}

/**
 * Remembers which server holds each stream. That need not be the connected server, which may be a leaf node or another
 * member of a cluster.
 */
export class StreamServers {
  private readonly seen = new Map<string, Seen>();
  private readonly reading = new Map<string, Promise<StreamState>>();
  private readonly permissions = new Map<string, { readonly isAllowed: boolean; readonly at: number }>();
  private serverId: string | undefined;
  /** The stream that was read last. It stands in for a stream that this user may not ask about. */
  latest: StreamState | undefined;

  constructor(private readonly api: JetStreamApi) {}

  /** See `Broker.likelyVersion`. */
  get likelyVersion(): string | undefined {
    const connected = this.connected;
    return this.latest?.serverVersion ?? (connected?.jetstream ? connected.version : undefined);
  }

  /** Converts the server's answer, and remembers it. */
  record(info: StreamInfo): StreamState {
    this.forgetIfMoved();
    const state = toStreamState(info, this.connected);
    setBounded(this.seen, info.config.name, { state, at: systemClock.now() });
    this.latest = state;
    return state;
  }

  /** Returns the stream's last known state, if it is younger than `maxAge`. */
  known(stream: string, maxAge = Infinity): StreamState | undefined {
    this.forgetIfMoved();
    const seen = this.seen.get(stream);
    return seen && systemClock.now() - seen.at < maxAge ? seen.state : undefined;
  }

  /** Returns a state younger than `maxAge`, or `undefined` if this user may not ask. It fails if the stream is missing. */
  async find(stream: string, maxAge = STATE_LIFETIME): Promise<StreamState | undefined> {
    const known = this.known(stream, maxAge);
    if (known) return known;
    const subject = `$JS.API.STREAM.INFO.${stream}`;
    if (!this.seen.has(stream) && !(await this.mayPublish(subject))) return undefined;
    if (!this.reading.has(stream)) {
      const state = this.api.request<StreamInfo>(subject, '').then((info) => this.record(info));
      this.reading.set(
        stream,
        state.finally(() => this.reading.delete(stream)),
      );
    }
    return this.reading.get(stream);
  }

  /** See `Broker.versionOf`. */
  async versionOf(stream?: string): Promise<string | undefined> {
    const state = stream === undefined ? undefined : await unless([ApiCode.streamNotFound], this.find(stream));
    if (state) return state.serverVersion;
    const level = await this.apiLevel();
    if (level === undefined) return this.likelyVersion;
    const version = VERSION_OF_LEVEL[level] ?? VERSION_OF_LEVEL.at(-1)!;
    return this.likelyVersion?.startsWith(`${version}.`) ? this.likelyVersion : version;
  }

  /** Tests a permission, and keeps the answer for a minute. */
  async mayPublish(subject: string): Promise<boolean> {
    const known = this.permissions.get(subject);
    if (known && systemClock.now() - known.at < PERMISSION_LIFETIME) return known.isAllowed;
    const isAllowed = await this.api.mayPublish(subject);
    setBounded(this.permissions, subject, { isAllowed, at: systemClock.now() });
    return isAllowed;
  }

  private async apiLevel(): Promise<number | undefined> {
    const subject = '$JS.API.INFO';
    if (!(await this.mayPublish(subject))) return undefined;
    try {
      return (await this.api.request<{ api: { level?: number } }>(subject, '')).api.level ?? 0;
    } catch (error) {
      // Nothing answers if the account imports JetStream's API without this subject.
      if (failedWith(error, 'no-responders')) return undefined;
      throw error;
    }
  }

  private get connected(): ServerInfo | undefined {
    return this.api.connection.client?.info;
  }

  /** The way to a stream depends on the connected server, and a restart may have changed versions and permissions. */
  private forgetIfMoved(): void {
    const serverId = this.connected?.server_id;
    if (serverId === undefined || serverId === this.serverId) return;
    this.serverId = serverId;
    this.seen.clear();
    this.permissions.clear();
  }
}

function setBounded<T>(map: Map<string, T>, key: string, value: T): void {
  if (map.size >= MAX_ENTRIES && !map.has(key)) map.clear();
  map.set(key, value);
}
