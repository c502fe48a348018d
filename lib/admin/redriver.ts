import type { Assembly } from '../create-engine.js';
import { blockedKeyName } from '../features/ordering/keys/order-store.js';
import { applyConsumer } from '../core/topology/consumers.js';
import { redriveNudgeSubject } from '../core/topology/names.js';
import type { Found, Letters } from './letters.js';

/** One call of `redrive`. Each step is safe to repeat, and to race with another operator's. */
export class Redriver {
  private readonly readyConsumers = new Set<string>();
  private readonly freedKeys = new Set<string>();
  /**
   * A replay can give a message a second letter, in another generation, and it is to run once. For each message, this
   * has the generation up to which its letters are dealt with.
   */
  private readonly dealtWith = new Map<string, number>();

  constructor(
    private readonly assembly: Assembly,
    private readonly letters: Letters,
    private readonly dryRun: boolean,
  ) {}

  /** Gives how many letters that sent on their way. */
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
    const isSecond = generation <= (this.dealtWith.get(message) ?? -1);
    // If this letter was redriven before, one of a later generation is what came of that, and has to run.
    if (!isSecond) this.dealtWith.set(message, this.dryRun ? Infinity : generation);
    if (this.dryRun) return isSecond ? 0 : 1;
    const original = await this.letters.openIfStill(found);
    if (!original) return 0;
    // The copy goes first. If this process ends before the removal, the worker that gets the copy does it.
    const isNew = !isSecond && (await redrives.add(found.letter.head, original));
    if (isNew) this.dealtWith.set(message, Infinity);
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
