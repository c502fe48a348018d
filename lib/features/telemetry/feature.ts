import type { Context } from '../../core/context.js';
import type { Delivery, Outcome } from '../../core/delivery/delivery.js';
import type { Feature, PipelinePart } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import type { PublishingContext } from '../publishing/context.js';
import type { Api } from './api.js';
import { type GaugeSources, Gauges } from './gauges.js';
import { OpenTelemetry } from './open-telemetry.js';
import { guard, Sdk } from './sdk.js';

/** OpenTelemetry spans and metrics. It does nothing unless the application has registered an SDK. */
export class TelemetryFeature implements Feature {
  private telemetry: OpenTelemetry | undefined;
  private isBootstrapped = false;

  constructor(
    private readonly context: Context,
    /** The OpenTelemetry API. It is `undefined` if the package is not installed, or telemetry is switched off. */
    private readonly api: Api | undefined,
    private readonly publishing: Pick<PublishingContext, 'tracer'>,
    private readonly gaugeSources: GaugeSources,
  ) {
    context.notifier.on('deadLetter', ({ consumer, reason }) => this.telemetry?.deadLettered(consumer, reason));
    // A provider's constructor may publish, so the SDK is looked for now as well as after bootstrap.
    this.findSdk();
  }

  /**
   * Looks for the SDK one last time, because the application's own hooks may have started it. Call it before
   * `pipeline`.
   */
  applicationBootstrapped(): void {
    if (this.isBootstrapped) return;
    this.isBootstrapped = true;
    this.findSdk();
    const { telemetry } = this;
    telemetry?.sdk.guard({}, () => new Gauges(this.context, telemetry, this.gaugeSources).observeUntilShutdown());
  }

  pipeline(route: Route): PipelinePart | undefined {
    return this.telemetry && { steps: { telemetry: this.telemetry.step(route) } };
  }

  settled({ consumer }: Route, _: Delivery, outcome: Outcome | undefined): void {
    if (outcome) this.telemetry?.settled(consumer, outcome);
  }

  private findSdk(): void {
    const { api } = this;
    if (!api) return;
    const { notifier, settings } = this.context;
    this.telemetry = guard(notifier, {}, () => {
      const sdk = new Sdk(api, notifier);
      return sdk.isRegistered ? new OpenTelemetry(sdk, settings.streams) : undefined;
    });
    this.publishing.tracer = this.telemetry;
  }
}
