import { Queue } from '../../util/queue.js';

/** Admits one message. */
export type Admit = () => void;

export interface AdmissionPorts<T> {
  /** Finds the message's place in the order. It returns a promise, which never rejects, if that takes time. */
  place(item: T): Admit | Promise<Admit>;
  /** Called when a message that had to wait has been admitted. */
  advanced(): void;
  failed(error: unknown): void;
}

/** Admits messages in their order, also if a key function has to wait for an asynchronous schema. */
export class Admissions<T> {
  /** The first message is being placed, and the others wait for it. */
  private readonly waiting = new Queue<T>();

  constructor(private readonly ports: AdmissionPorts<T>) {}

  get first(): T | undefined {
    return this.waiting.peek();
  }

  add(item: T): void {
    if (this.first) return this.waiting.push(item);
    const admit = this.ports.place(item);
    if (typeof admit === 'function') return admit();
    this.waiting.push(item);
    this.admitWaiting(admit).catch((error: unknown) => this.ports.failed(error));
  }

  /** Returns the messages that were not admitted. Nothing may be added afterwards. */
  close(): T[] {
    return this.waiting.takeAll();
  }

  private async admitWaiting(placing: Admit | Promise<Admit>): Promise<void> {
    for (;;) {
      const admit = await placing;
      // The queue may have been closed meanwhile.
      if (!this.first) return;
      admit();
      this.waiting.shift();
      this.ports.advanced();
      if (!this.first) return;
      placing = this.ports.place(this.first);
    }
  }
}
