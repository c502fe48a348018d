import type { Assembly } from '../create-engine.js';
import { blockedKeyName } from '../features/ordering/keys/order-store.js';
import { applyConsumer } from '../core/topology/consumers.js';
import { redriveNudgeSubject } from '../core/topology/names.js';
import type { Found, Letters } from './letters.js';

/**
 * Carries out one call of `redrive`. Each step is safe to repeat, and safe if another operator runs it at the same
 * time.
 */
export class Redriver {
  private readonly readyConsumers = new Set<string>();
  private readonly freedKeys = new Set<string>();
  /**
   * For each message, the generation up to which its dead letters have been handled. A replay can give a message a
   * second dead letter, in another generation, but the message must run only once.
   */
  private readonly handledGenerations = new Map<string, number>();

  constructor(
    private readonly assembly: Assembly,
    private readonly letters: Letters,
    private readonly dryRun: boolean,
  ) {}

  /** Returns the number of dead letters that were redriven. */
  async redrive(found: Found): Promise<number> {
    const { queue, redrives } = this.assembly.deadLetters;
    if (found.blockedKey) {
      const key = blockedKeyName(found.letter.head);
      if (this.freedKeys.has(key)) return 0;
      this.freedKeys.add(key);
      return this.assembly.ordering.parkedKeys.free(found.letter.head, this.dryRun);
    }
    const { consumer, sequence, storedAt, generation } = found.letter.head;
    await this.prepare(consumer);
    const message = `${consumer} ${sequence} ${storedAt}`;
    const isDuplicate = generation <= (this.handledGenerations.get(message) ?? -1);
    // If this dead letter was redriven before, one of a later generation is the result of that redrive, and must run.
    if (!isDuplicate) this.handledGenerations.set(message, this.dryRun ? Infinity : generation);
    if (this.dryRun) return isDuplicate ? 0 : 1;
    const original = await this.letters.openOrReport(found);
    if (!original) return 0;
    // The copy is stored before the dead letter is removed. If this process ends between the two, the worker that
    // receives the copy removes the dead letter.
    const isNew = !isDuplicate && (await redrives.add(found.letter.head, original));
    if (isNew) this.handledGenerations.set(message, Infinity);
    await queue.store.box.remove(found.letter);
    return isNew ? 1 : 0;
  }

  private async prepare(consumer: string): Promise<void> {
    if (this.readyConsumers.has(consumer)) return;
    const { broker, settings } = this.assembly.context;
    const { queue, redrives } = this.assembly.deadLetters;
    const { config, paused } = (await this.assembly.directory.findOperable(consumer)).states[0]!;
    this.readyConsumers.add(consumer);
    if (this.dryRun) return;
    const { stream } = redrives.box;
    await stream.ensure({ num_replicas: (await broker.stream(queue.store.box.stream.name))?.config.num_replicas });
    const redriving = await applyConsumer(broker, redrives.plan(consumer, config));
    if (redriving.paused !== paused) await broker.pauseConsumer(stream.name, consumer, paused);
    broker.signal(redriveNudgeSubject(settings.service));
  }
}
