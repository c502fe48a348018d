import type { Settings } from '../../options/module-options.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Route } from '../../core/runtime/route.js';
import type { Services } from '../../core/runtime/services.js';
import { type Api, loadApi } from './api.js';
import { Gauges } from './gauges.js';
import { OpenTelemetry } from './open-telemetry.js';
import { guard, Sdk } from './sdk.js';

/** @internal Gives the transport its telemetry, if the application has registered a provider. */
export class TelemetrySetUp {
  private isStarted = false;

  constructor(private readonly api: Api | undefined) {}

  static async load({ telemetry }: Settings): Promise<TelemetrySetUp> {
    return new TelemetrySetUp(telemetry ? await loadApi() : undefined);
  }

  /** Takes the providers that are there now. It is called early too, as a constructor may publish. */
  attach(services: Services): OpenTelemetry | undefined {
    const { api } = this;
    if (!api) return undefined;
    return (services.telemetry = guard(services.notifier, {}, () => {
      const sdk = new Sdk(api, services.notifier);
      return sdk.isRegistered ? new OpenTelemetry(sdk, services.settings.streams) : undefined;
    }));
  }

  /** The last look, before any pipeline is composed: the application's own hooks may have started the SDK. */
  start(engine: Engine, routes: readonly Route[]): void {
    if (this.isStarted) return;
    this.isStarted = true;
    const telemetry = this.attach(engine.services);
    telemetry?.sdk.guard({}, () => new Gauges(telemetry, engine, routes).observeUntilShutdown());
  }
}
