import { AsyncLocalStorage } from 'node:async_hooks';
import type { MessageHeaders } from '../../broker/headers.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { Feature, PipelinePart } from '../../core/runtime/feature.js';
import * as check from '../../util/check.js';

type Headers = readonly (readonly [name: string, values: string[]])[];

/** One store serves all connections, because a handler of one may publish on another. */
const inherited = new AsyncLocalStorage<Headers>();

export const checkPropagateHeaders = check.listOf(
  check.is(
    "a header's name, with no space, colon or '*', and not one of the `Nats-` and `Njs-` headers",
    (name) => typeof name === 'string' && /^(?!nats-|njs-)[!-)+-9;-~]+$/i.test(name),
  ),
);

/** The module option `propagateHeaders`. Names match in any letter case, because NATS keeps the sender's. */
export class HeaderPropagation implements Feature {
  /** The names as they were configured, by their lower case. */
  private readonly names: ReadonlyMap<string, string>;

  constructor(names: readonly string[]) {
    this.names = new Map(names.map((name) => [name.toLowerCase(), name]));
  }

  pipeline(): PipelinePart | undefined {
    const step: Step = { intercept: (held, next) => this.during(held.headers, next) };
    return this.names.size > 0 ? { steps: { propagation: step } } : undefined;
  }

  /** Runs the handling of a message with these headers. */
  during<T>(headers: MessageHeaders | undefined, work: () => T): T {
    if (this.names.size === 0 || !headers) return work();
    const found = new Map<string, string[]>();
    for (const [given, values] of headers) {
      const name = this.names.get(given.toLowerCase());
      if (name) found.set(name, [...(found.get(name) ?? []), ...values]);
    }
    return inherited.run([...found], work);
  }

  /** Adds the headers of the message being handled, except those that the new message already has. */
  addTo(entries: Map<string, string[]>): void {
    const headers = inherited.getStore();
    if (!headers) return;
    const own = new Set(Array.from(entries.keys(), (name) => name.toLowerCase()));
    for (const [name, values] of headers) if (!own.has(name.toLowerCase())) entries.set(name, [...values]);
  }
}
