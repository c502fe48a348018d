import type { VNode } from 'preact';
import { Dialog } from '../components/dialog.js';
import { useDashboard } from '../context.js';
import { change } from '../data/api.js';
import { whatHoldsBack } from '../data/findings.js';
import { useStatus } from '../data/use-status.js';
import { ChangeButton } from './change-button.js';

interface Props {
  service: string;
  consumer: string;
  sequence: number;
  /** Names the message. */
  subject: string;
  /** How many attempts have failed. */
  attempts: number;
}

/** It asks first, because rows move under the pointer, and because the attempt can be the message's last. */
export function RetryButton(props: Props): VNode | null {
  const { readOnly, show } = useDashboard();
  return readOnly ? null : <button onClick={() => show(<RetryDialog {...props} />)}>Run now…</button>;
}

function RetryDialog({ service, consumer, sequence, subject, attempts }: Props): VNode {
  const handler = useStatus(service, Infinity).data?.status.consumers.find((each) => each.consumer === consumer);
  const limit = Number(handler?.handler?.options['retry.attempts']);
  const obstacle = handler && whatHoldsBack(handler);
  const run = async (): Promise<string> => {
    const { retried } = await change('retry', { service, consumer, sequence });
    return retried
      ? `${subject} runs as soon as a worker can take it.`
      : `${subject} has no backoff to end. It is due already, is running, or has finished.`;
  };
  return (
    <Dialog title="Run the next attempt now?" buttons={<ChangeButton text="Run now" run={run} />}>
      <p class="quote">
        <code>{subject}</code>
        <span class="sub">In the consumer {consumer}</span>
      </p>
      <p>
        It counts as attempt {attempts + 1}
        {Number.isFinite(limit) && ` of ${limit}`}.
        {attempts + 1 >= limit && <strong> If it fails, the message becomes a dead letter.</strong>}
      </p>
      {obstacle && <p class="banner warn">{obstacle}, so the message may have to wait.</p>}
    </Dialog>
  );
}
