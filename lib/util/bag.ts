/**
 * An unordered collection for items that are added and removed quickly. A `Set` used that way keeps rebuilding its
 * table, and the old tables keep short-lived messages alive long enough to make garbage collection the largest cost.
 */
export class Bag<T extends object> {
  private readonly slots: (T | undefined)[] = [];
  private readonly free: number[] = [];

  get size(): number {
    return this.slots.length - this.free.length;
  }

  /** Returns the item's ticket, which `get` and `remove` take. */
  add(item: T): number {
    const ticket = this.free.pop() ?? this.slots.length;
    this.slots[ticket] = item;
    return ticket;
  }

  get(ticket: number): T | undefined {
    return this.slots[ticket];
  }

  remove(ticket: number): void {
    this.slots[ticket] = undefined;
    this.free.push(ticket);
  }

  toArray(): T[] {
    return this.slots.filter((item) => item !== undefined);
  }
}
