import type { VNode } from 'preact';
import type { PauseTarget } from '../../lib/dashboard/protocol.js';
import { Dialog } from '../components/dialog.js';
import { useDashboard } from '../context.js';
import { change } from '../data/api.js';
import { ChangeButton } from './change-button.js';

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
  if (isPaused) return <ChangeButton text="Resume" run={resume} />;
  const pause = (): Promise<string> => change('pause', target).then(() => `Paused ${name}.`);
  const effect =
    'consumer' in target
      ? 'No worker gets a new message until you resume it. Running messages finish, and the others wait in the stream.'
      : 'Nothing is copied until you resume it. The messages wait in the origin.';
  const dialog = (
    <Dialog title={`Pause ${name}?`} buttons={<ChangeButton text="Pause" run={pause} />}>
      <p>{effect} The pause survives restarts.</p>
    </Dialog>
  );
  return <button onClick={() => show(dialog)}>Pause…</button>;
}
