/** Lets one suspect run at a time in the whole process, or one handler's poison would condemn another's message. */
export class CrashIsolation {
  private last: Promise<unknown> = Promise.resolve();
  private readonly consumers: string[] = [];

  /** Whether the consumer's suspect would have to wait behind another consumer's. */
  isBusyFor(consumer: string): boolean {
    return this.consumers.some((other) => other !== consumer);
  }

  run<T>(consumer: string, work: () => Promise<T>): Promise<T> {
    this.consumers.push(consumer);
    const result = this.last.then(work).finally(() => this.consumers.shift());
    this.last = Promise.allSettled([result]);
    return result;
  }
}
