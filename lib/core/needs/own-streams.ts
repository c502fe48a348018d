import { failedWith, type StreamState } from '../../broker/broker.js';
import type { Context } from '../context.js';
import type { Findings } from '../runtime/findings.js';
import type { OwnStream } from '../storage/own-stream.js';
import { raiseReplicasOrWarn } from '../storage/replicas.js';
import { checkPermissions } from '../topology/permissions.js';
import { notThereYet } from '../topology/step.js';
import { hasSize } from '../topology/stream-creation.js';
import { updateOwnStream } from '../topology/streams.js';
import type { StreamNeed } from './needs.js';
import { limitsThatWouldDrop } from './own-stream-needs.js';

const NEARLY_FULL = 0.9;
/** A stream counts as full for this long after a refusal was noticed. Writes that wait are retried more often. */
const FULL_FOR = 15_000;

type OwnNeed = StreamNeed & { readonly own: OwnStream };

/** Sets up the streams and buckets that the service keeps for itself, and reports those that are full or gone. */
export class OwnStreams {
  private needs: OwnNeed[] = [];
  /** The streams that had a size limit at start-up. */
  private readonly limited = new Set<OwnStream>();
  private readonly refusals = new Map<OwnStream, { count: number; noticedAt: number }>();

  constructor(private readonly context: Context) {}

  /** Sets what each stream is created with, and creates nothing. */
  configure(needs: readonly StreamNeed[]): void {
    this.needs = needs.filter((need): need is OwnNeed => need.own !== undefined);
    for (const { own, config, leeway } of this.needs) own.configure(config, leeway);
  }

  /** Creates or updates the streams, and checks the permissions for them. `label` names their owner in errors. */
  async apply(label: string): Promise<void> {
    for (const need of this.needs.filter(({ isOnDemand }) => !isOnDemand)) await this.applyOne(need);
    const probes = this.needs.flatMap((need) => need.probes ?? []);
    await checkPermissions(this.context.broker, label, probes);
    for (const need of this.needs.filter(({ isOnDemand }) => isOnDemand)) await this.prepareOnDemand(need);
  }

  async checkHealth(found: Findings): Promise<void> {
    const { broker } = this.context;
    // A service that may not provision cannot recreate a lost stream, so it has to report that.
    const watched = this.needs.filter(({ own }) => !broker.mayProvision || this.limited.has(own) || own.refusals > 0);
    const inspect = async (need: OwnNeed): Promise<void> => {
      const state = await broker.stream(need.own.name);
      if (state) found.warnings.push(...this.fullness(need, state));
      else if (!broker.mayProvision)
        found.problems.push(`Stream ${need.own.name} is gone. Run \`nest-jetstream apply\`.`);
    };
    await Promise.all(watched.map(inspect));
  }

  private async applyOne(need: OwnNeed): Promise<void> {
    const { broker, notifier } = this.context;
    const { own, config, leeway } = need;
    const isNew = await own.create();
    const present = await broker.stream(own.name);
    if (!present) throw notThereYet(own.name);
    if (isNew && present.config.storage === 'memory' && !config.storage) {
      notifier.log('warn', `Stream ${own.name} is in memory, as there is no file storage for it.`);
    }
    const { max_bytes: bytes } = present.config;
    const isDefaultSize = hasSize(present.config) && (leeway.minBytes !== undefined || !hasSize(config));
    if (isNew && isDefaultSize && bytes < broker.maxPayload) {
      const fix = `Give the account or the server more storage, and set ${need.sizeOption}`;
      notifier.log('warn', `Stream ${own.name} has only ${bytes} bytes, which one message can exceed. ${fix}.`);
    }
    const wanted = need.wantedOn(present);
    await updateOwnStream(broker, present.config, wanted);
    if (hasSize(present.config) || hasSize(wanted)) this.limited.add(own);
    const held = leeway.minBytes === undefined ? Object.keys(limitsThatWouldDrop(present, config)) : [];
    for (const field of held) {
      const why = `the server would delete its oldest entries to reach it. It is applied by a start when they are fewer`;
      notifier.log('warn', `The lower \`${field}\` of stream ${own.name} is not applied, because ${why}.`);
    }
  }

  /** A stream with a size is created now, because the storage that it reserves may be taken by its first use. */
  private async prepareOnDemand(need: OwnNeed): Promise<void> {
    const { broker, notifier } = this.context;
    const { name, num_replicas: replicas = 1 } = need.config;
    if (hasSize(need.config) || need.config.storage) {
      if (await broker.mayPublish(`$JS.API.STREAM.CREATE.${name}`)) return this.applyAhead(need);
      if (!(await broker.stream(name))) notifier.log('warn', `Stream ${name} is left for its first use to create.`);
    }
    await raiseReplicasOrWarn(this.context, name, replicas);
  }

  /** The handlers can run without the stream, so a limit that only the server knows does not stop them. */
  private async applyAhead(need: OwnNeed): Promise<void> {
    try {
      await this.applyOne(need);
    } catch (error) {
      if (!failedWith(error, 'refused')) throw error;
      const why = `the server refuses the stream ${need.own.name}: ${error.message}`;
      this.context.notifier.log('warn', `A redrive will fail, because ${why}.`);
    }
  }

  private fullness({ own, purpose, sizeOption }: OwnNeed, { bytes, config }: StreamState): string[] {
    const now = this.context.clock.now();
    if (own.refusals > (this.refusals.get(own)?.count ?? 0)) {
      this.refusals.set(own, { count: own.refusals, noticedAt: now });
    }
    const hasRefused = now - (this.refusals.get(own)?.noticedAt ?? -Infinity) < FULL_FOR;
    if (!hasSize(config) || (!hasRefused && bytes < config.max_bytes * NEARLY_FULL)) return [];
    const state = hasRefused ? 'is full, and refuses new entries' : 'is nearly full, and will then refuse new entries';
    return [`Stream ${own.name} (${purpose}) ${state}: ${bytes} of ${config.max_bytes} bytes. Raise ${sizeOption}.`];
  }
}
