import * as shape from '../../util/shape.js';

/** A handler's declaration, for people to read. */
export interface HandlerDescription {
  /** The class and the method, such as `OrdersController.charge`. */
  name: string;
  /** The subject as it was declared, such as `orders.{orderId}.placed`. A cron handler has an internal subject. */
  subject: string;
  /**
   * The options in effect, as text, such as `{ concurrency: '16', 'retry.attempts': '5' }`. A function is shown as
   * `function`, and an object by its class. The names can change, and the last options are left out beyond 4 KB.
   */
  options: Record<string, string>;
}

const MAX_BYTES = 4096;
/** All descriptions' share of a control bucket with a size limit. Rate limits and resets need the rest. */
const SHARE_OF_BUCKET = 1 / 4;

/** @internal */
export const DESCRIPTION_SHAPE = shape.object({
  name: shape.text,
  subject: shape.text,
  options: shape.mapOf(shape.text),
});

/**
 * @internal Leaves out options until the description fits in a record, and returns `undefined` if it never does.
 *
 * @param bucketBytes The size limit of the control bucket, divided by the number of handlers.
 */
export function fitDescription(
  description: HandlerDescription,
  maxPayload: number,
  bucketBytes: number,
): HandlerDescription | undefined {
  const maxBytes = Math.min(MAX_BYTES, maxPayload / 4, SHARE_OF_BUCKET * bucketBytes);
  const options = Object.entries(description.options);
  for (let count = options.length; count >= 0; count--) {
    const fitted = { ...description, options: Object.fromEntries(options.slice(0, count)) };
    if (Buffer.byteLength(JSON.stringify(fitted)) <= maxBytes) return fitted;
  }
  return undefined;
}
