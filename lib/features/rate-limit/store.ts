import type { KeyValue, RecordKind } from '../../broker/key-value.js';
import { controlKey, type ControlStore } from '../../core/storage/control-store.js';
import * as shape from '../../util/shape.js';
import { type Rate, type Starts, takeStarts } from './rate-window.js';

export const RATE_RECORD: RecordKind = {
  name: 'rate limit record',
  shape: shape.object({ starts: shape.listOf(shape.pair(shape.number, shape.count)) }),
  advice: () => 'It is replaced, and the limit counts from now, so this period may have up to twice its starts.',
};

/** Each handler's recent starts, in the control bucket, where all of its instances share them. */
export class RateStore {
  private readonly rates: KeyValue<{ v: 1; starts: Starts }>;

  constructor(private readonly control: ControlStore) {
    this.rates = control.records(RATE_RECORD);
  }

  /** Takes up to `wanted` starts from the handler's budget. It grants none if another instance wrote first. */
  take(consumer: string, rate: Rate, wanted: number): Promise<{ granted: number; reopensIn: number }> {
    const { serverClock, stream } = this.control;
    const key = controlKey('rate', consumer);
    return stream.use(async () => {
      const { value, revision = 0 } = (await this.rates.get(key)) ?? {};
      const { starts, ...taken } = takeStarts(value?.starts ?? [], rate, await serverClock.now(), wanted);
      const isOurs = taken.granted === 0 || (await this.rates.replace(key, { v: 1, starts }, revision));
      return isOurs ? taken : { granted: 0, reopensIn: 0 };
    });
  }
}
