import type { ComponentChildren, VNode } from 'preact';
import { useId, useLayoutEffect, useRef } from 'preact/hooks';
import { useDashboard } from '../context.js';

interface Props {
  title: string;
  /** While work is running, Escape does not close the dialog. */
  isBusy?: boolean;
  /** Takes the place of closing while work is running. */
  onStop?: () => void;
  closeText?: string;
  /** The buttons beside the one that closes it. */
  buttons?: ComponentChildren;
  children: ComponentChildren;
}

export function Dialog({ title, isBusy = false, onStop, closeText = 'Cancel', buttons, children }: Props): VNode {
  const { show } = useDashboard();
  const dialog = useRef<HTMLDialogElement | null>(null);
  const closer = useRef<HTMLButtonElement | null>(null);
  const id = useId();
  useLayoutEffect(() => dialog.current!.showModal(), []);
  // A button that goes away would leave the focus nowhere.
  useLayoutEffect(() => {
    if (!dialog.current!.contains(document.activeElement)) closer.current!.focus();
  });
  const close = ({ detail: clicks }: MouseEvent): void => {
    // This button can move under the pointer after the first click of a double click.
    if (clicks > 1) return;
    if (isBusy) onStop?.();
    else dialog.current!.close();
  };
  return (
    <dialog
      ref={dialog}
      aria-labelledby={id}
      onCancel={(event) => isBusy && event.preventDefault()}
      onClose={() => show(null)}
    >
      <h2 id={id}>{title}</h2>
      {children}
      <div class="actions">
        <button ref={closer} aria-disabled={isBusy && !onStop} onClick={close}>
          {closeText}
        </button>
        {buttons}
      </div>
    </dialog>
  );
}
