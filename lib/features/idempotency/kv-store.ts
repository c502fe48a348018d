import { randomUUID } from 'node:crypto';
import type { Broker } from '../../broker/broker.js';
import type { ReportCorrupt } from '../../broker/corrupt-record.js';
import { KeyValue, type RecordKind } from '../../broker/key-value.js';
import { idempotencyBucket } from '../../core/topology/names.js';
import type { Clock } from '../../util/clock.js';
import * as shape from '../../util/shape.js';
import type { IdempotencyClaim, IdempotencyStore } from './store.js';
import { OwnStream } from '../../core/storage/own-stream.js';
import { ServerClock } from '../../core/storage/server-clock.js';
import type { OwnStreamUse } from '../../core/needs/own-stream-needs.js';
import { readSubject } from '../../core/topology/permissions.js';

/** A key's state. It is valid for `ttl` milliseconds from the time at which the server stored it. */
interface KeyRecord {
  v: 1;
  state: 'running' | 'completed' | 'released';
  ttl: number;
  owner?: string;
}

const KEY_RECORD: RecordKind = {
  name: 'idempotency record',
  shape: shape.object({ state: shape.oneOf('running', 'completed', 'released'), ttl: shape.number }),
  advice: (remove) =>
    'Its work may be finished, so a message with its key becomes a dead letter instead of running. ' +
    `If the work is finished, discard the dead letter. If not, remove the record with ${remove}, and redrive the dead letter.`,
};

/** The default idempotency store. Leases and TTLs are judged by the server's clock, so workers' clocks may disagree. */
export class KvIdempotencyStore implements IdempotencyStore {
  readonly stream: OwnStream;
  private readonly bucket: KeyValue<KeyRecord>;
  private readonly serverClock: ServerClock;
  private gathering: Promise<void> | undefined;

  constructor(broker: Broker, clock: Clock, service: string, report: ReportCorrupt) {
    this.bucket = new KeyValue(broker, idempotencyBucket(service), KEY_RECORD, report);
    this.stream = new OwnStream(broker, this.bucket.streamConfig(0));
    this.serverClock = new ServerClock(broker, clock, this.bucket.stream);
  }

  get use(): OwnStreamUse {
    return {
      stream: this.stream,
      purpose: 'idempotency keys',
      access: { worker: ['write', 'read'] },
      probes: [this.bucket.subject('0.0.0'), readSubject(this.stream.name)],
    };
  }

  /** @throws CorruptRecord if it cannot be known whether the work is finished. */
  claim(key: string, lease: number): Promise<IdempotencyClaim | 'running' | 'completed'> {
    return this.stream.use(async () => {
      const running: KeyRecord = { v: 1, state: 'running', ttl: lease, owner: randomUUID() };
      await this.gather();
      let revision = await this.bucket.replace(key, running, 0);
      if (revision === undefined) {
        const entry = await this.bucket.get(key);
        if (entry?.corrupt) throw entry.corrupt;
        const record = entry?.value;
        if (record && record.state !== 'released' && (await this.serverClock.now()) < entry.writtenAt + record.ttl) {
          return record.state;
        }
        revision = await this.bucket.replace(key, running, entry?.revision ?? 0);
      }
      return revision === undefined ? 'running' : this.claimOf(key, running, revision);
    });
  }

  /** Resolves when no promise is left to run. The writes that waited for it then share one write to the socket. */
  private gather(): Promise<void> {
    return (this.gathering ??= new Promise((resolve) =>
      process.nextTick(() => {
        this.gathering = undefined;
        resolve();
      }),
    ));
  }

  private claimOf(key: string, running: KeyRecord, claimed: number): IdempotencyClaim {
    let revision = claimed;
    const writeIfOurs = async (record: KeyRecord): Promise<boolean> => {
      let written = await this.bucket.replace(key, record, revision);
      if (written === undefined) {
        // An earlier write of this claim may have been stored although it timed out.
        const entry = await this.bucket.get(key);
        // No other worker can claim a corrupt record, so this claim still owns it.
        if (entry && !entry.corrupt && entry.value?.owner !== running.owner) return false;
        written = await this.bucket.replace(key, record, entry?.revision ?? 0);
      }
      revision = written ?? revision;
      return written !== undefined;
    };
    return {
      renew: () => this.stream.use(() => writeIfOurs(running)),
      release: async () => {
        await this.stream.use(() => writeIfOurs({ v: 1, state: 'released', ttl: 0 }));
      },
      complete: async (ttl) => {
        await this.gather();
        await this.stream.use(() => this.bucket.put(key, { v: 1, state: 'completed', ttl }));
      },
    };
  }
}
