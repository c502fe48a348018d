import type { Context } from '../../core/context.js';
import type { Needs, StreamOutline } from '../../core/needs/needs.js';
import { ownStreamNeeds } from '../../core/needs/own-stream-needs.js';
import type { Feature, Findings, HealthCheck } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import { sourcesOf } from '../../core/topology/sources.js';
import type { SourcingContext } from './context.js';
import { linksOf } from './link.js';
import { linkNeeds } from './needs.js';
import { provisionCopies, refuseCopiedWorkQueue } from './provision.js';
import { SourceStore } from './records.js';
import { readSources, type SourceStatus } from './status.js';

/** Sets up and watches the declared streams that have `sources` or a `mirror`, and the consumers on their origins. */
export class SourcingFeature implements Feature {
  readonly context: SourcingContext;
  readonly healthCheck: HealthCheck = { what: 'The sources', run: (...args) => this.checkHealth(...args) };

  constructor(
    context: Context,
    private readonly control: ControlStore,
  ) {
    this.context = { ...context, sources: new SourceStore(control) };
  }

  connected(needs: Needs): Promise<void> {
    return provisionCopies(this.context, needs);
  }

  checkRoute(route: Route, stream: StreamOutline): void {
    refuseCopiedWorkQueue(this.context, route, stream);
  }

  needs(): Partial<Needs>[] {
    const { broker, settings } = this.context;
    const copies = settings.streams.filter((each) => sourcesOf(each).length > 0);
    if (copies.length === 0) return [];
    return [
      ownStreamNeeds(settings.internalStreams, this.control.use, copies),
      ...copies.flatMap((copy) => linksOf(broker, settings.service, copy).map((link) => linkNeeds(link, copy))),
    ];
  }

  /**
   * Returns the sources of the whole service. A stream that is gone, and that this process does not declare, is treated
   * as retired and left out.
   */
  async status(stallAfter: number): Promise<SourceStatus[]> {
    const { broker, settings, sources } = this.context;
    const copies: string[] = [];
    for (const name of await sources.allCopies()) {
      if (settings.streams.some((each) => each.name === name) || (await broker.stream(name))) copies.push(name);
    }
    return readSources(this.context, copies, stallAfter);
  }

  private async checkHealth(found: Findings, stallAfter: number): Promise<void> {
    const copies = this.context.settings.streams.filter((each) => sourcesOf(each).length > 0).map(({ name }) => name);
    for (const { stream, origin, paused, problems } of await readSources(this.context, copies, stallAfter)) {
      found.problems.push(...problems.map((problem) => `Source ${origin} of stream ${stream}: ${problem}`));
      if (paused) found.warnings.push(`Source ${origin} of stream ${stream} is paused.`);
    }
  }
}
