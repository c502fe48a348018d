import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { PauseTarget } from '../../lib/dashboard/protocol.js';
import { Dialog } from '../components/dialog.js';
import { useDashboard } from '../context.js';
import { change, toApiError } from '../data/api.js';
import { refreshAll } from '../data/use-read.js';

/** A button that makes one change, and tells its result. `run` returns the text. */
function ChangeButton({ text, kind, run }: { text: string; kind?: string; run: () => Promise<string> }): VNode {
  const { notify } = useDashboard();
  const [isBusy, setBusy] = useState(false);
  const press = async (): Promise<void> => {
    if (isBusy) return;
    setBusy(true);
    await run().then(notify, (error) => notify(`${text} failed. ${toApiError(error).message}`, true));
    setBusy(false);
    refreshAll();
  };
  return (
    <button class={kind} aria-disabled={isBusy} onClick={() => void press()}>
      {text}
    </button>
  );
}

export function RetryButton(query: { service: string; consumer: string; sequence: number }): VNode | null {
  if (useDashboard().readOnly) return null;
  const run = async (): Promise<string> => {
    const { retried } = await change('retry', query);
    return retried ? 'The next attempt starts now.' : 'The message no longer waits: it is running, or has finished.';
  };
  return <ChangeButton text="Run now" run={run} />;
}

export function PauseButton({
  target,
  name,
  isPaused,
}: {
  target: PauseTarget;
  name: string;
  isPaused: boolean;
}): VNode | null {
  const { readOnly, show } = useDashboard();
  if (readOnly) return null;
  const resume = (): Promise<string> => change('resume', target).then(() => `Resumed ${name}.`);
  if (isPaused) return <ChangeButton text="Resume" kind="primary" run={resume} />;
  const pause = (): Promise<string> =>
    change('pause', target)
      .then(() => `Paused ${name}.`)
      .finally(() => show(null));
  const effect =
    'consumer' in target
      ? 'No worker gets a new message until you resume it. Running messages finish, and the others wait in the stream.'
      : 'Nothing is copied until you resume it. The messages wait in the origin.';
  const dialog = (
    <Dialog title={`Pause ${name}?`} buttons={<ChangeButton text="Pause" kind="primary" run={pause} />}>
      <p>{effect} The pause survives restarts.</p>
    </Dialog>
  );
  return <button onClick={() => show(dialog)}>Pause…</button>;
}
