import type { Step } from '../../core/delivery/pipeline.js';
import type { Work } from '../../core/runtime/work.js';
import { ReadGate } from '../../util/read-gate.js';
import type { DeadLetterContext } from './context.js';

/**
 * Returns the work of a redrive worker, with `unwrap` as its first step. The delivery of a dead letter that is stored in
 * parts is small, so the byte budget does not see its message. It counts against the process's limit on reads instead.
 */
export function withReadLimit({ broker, redrives }: DeadLetterContext, work: Work, unwrap: Step): Work {
  const gate = new ReadGate(() => broker.maxPayload);
  const redrive: Step = {
    async intercept(held, next) {
      if (!redrives.box.parse(held.message).head?.parts) return unwrap.intercept(held, next);
      const reserved = await gate.reserve(held);
      try {
        return await unwrap.intercept(held, next);
      } finally {
        gate.release(reserved);
      }
    },
  };
  const close = (): void => {
    gate.close();
    work.close?.();
  };
  return { ...work, steps: { ...work.steps, redrive }, close };
}
