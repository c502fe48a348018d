import { lastValueFrom } from 'rxjs';
import { JetStreamClientProxy } from '../nest/client-proxy.js';
import { formatDuration } from '../util/duration.js';
import { show } from '../util/text.js';
import { setTimeout } from './real-time.js';

/** @internal Sends a request, and returns its last reply once all the resulting work has settled too. */
export async function request<Reply>(
  harness: { get(token: typeof JetStreamClientProxy): JetStreamClientProxy; settle(): Promise<unknown> },
  stallTimeout: number,
  pattern: unknown,
  data: unknown,
): Promise<Reply> {
  const replies = harness.get(JetStreamClientProxy).send<Reply>(pattern, data);
  const reply = lastValueFrom(replies, { defaultValue: undefined as Reply });
  // A real timer is needed, because the transport's clock is stopped and its timeouts never fire.
  const ended = await new Promise<boolean>((resolve) => {
    const timer = setTimeout(() => resolve(false), stallTimeout).unref();
    void Promise.allSettled([reply]).then(() => {
      timer.close();
      resolve(true);
    });
  });
  if (!ended) {
    throw new Error(
      `The request ${show(pattern)} was not answered within ${formatDuration(stallTimeout)} of real time. To see it time ` +
        "out, call advance() before you await it. If it is only slow, raise the harness's `stallTimeout`.",
    );
  }
  await harness.settle();
  return reply;
}
