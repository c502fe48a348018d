/**
 * Runs one suspect at a time in the whole process. Otherwise a crash from one handler's poison message would be blamed
 * on another handler's suspect.
 */
export class CrashIsolation {
  private last: Promise<unknown> = Promise.resolve();
  private readonly consumers: string[] = [];

  /** Returns true if this consumer's suspect would have to wait behind the suspect of another consumer. */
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
