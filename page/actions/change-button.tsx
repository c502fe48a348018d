import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { useDashboard } from '../context.js';
import { toApiError } from '../data/api.js';
import { refreshAll } from '../data/use-read.js';

/** A button that makes one change, closes its dialog if it has one, and tells the result. `run` returns that text. */
export function ChangeButton({ text, run }: { text: string; run: () => Promise<string> }): VNode {
  const { notify } = useDashboard();
  const [isBusy, setBusy] = useState(false);
  const press = async (button: HTMLButtonElement): Promise<void> => {
    if (isBusy) return;
    setBusy(true);
    await run().then(notify, (error) => notify(`${text} failed. ${toApiError(error).message}`, true));
    setBusy(false);
    button.closest('dialog')?.close();
    refreshAll();
  };
  return (
    <button class="primary" aria-disabled={isBusy} onClick={(event) => void press(event.currentTarget)}>
      {text}
    </button>
  );
}
