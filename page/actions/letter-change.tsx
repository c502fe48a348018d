import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { LetterChange, LongChange } from '../../lib/dashboard/protocol.js';
import { Dialog } from '../components/dialog.js';
import { useDashboard } from '../context.js';
import { changeLetters, toApiError } from '../data/api.js';
import { refreshAll } from '../data/use-read.js';
import { counted, number } from '../format.js';

interface Props {
  selection: LetterChange;
  /** Says in the dialog which dead letters these are. */
  what: ComponentChildren;
}

const WORDS = {
  redrive: {
    verb: 'Redrive',
    did: 'Redrove',
    effect:
      'They run again with fresh attempts, only in the handler that failed. A parked key is freed with all its messages.',
  },
  discard: {
    verb: 'Discard',
    did: 'Discarded',
    effect: 'They are deleted permanently. This cannot be undone. A parked key goes on once it has none left.',
  },
};

const CLOSED = new Error('The dialog was closed.');

const letters = (count: number): string => counted(count, 'dead letter');

export function LetterButtons({
  texts = ['Redrive…', 'Discard…'],
  ...props
}: Props & { texts?: [string, string] }): VNode | null {
  const { readOnly, show } = useDashboard();
  if (readOnly) return null;
  return (
    <div class="actions">
      <button onClick={() => show(<LetterChangeDialog change="redrive" {...props} />)}>{texts[0]}</button>
      <button class="risky" onClick={() => show(<LetterChangeDialog change="discard" {...props} />)}>
        {texts[1]}
      </button>
    </div>
  );
}

type Stage =
  | { name: 'counting' }
  | { name: 'asking' | 'running'; total: number; until: string | undefined }
  | { name: 'ended'; text: string; isFailure: boolean };

/** Counts the dead letters with a dry run, asks, and then changes them with progress. */
function LetterChangeDialog({ change, selection, what }: Props & { change: LongChange }): VNode {
  const { notify } = useDashboard();
  const { verb, did, effect } = WORDS[change];
  const [stage, setStage] = useState<Stage>({ name: 'counting' });
  const [count, setCount] = useState(0);
  const stop = useRef(new AbortController()).current;
  const end = (text: string, isFailure = false): void => setStage({ name: 'ended', text, isFailure });

  useEffect(() => {
    changeLetters(change, { ...selection, dryRun: true }, stop.signal, setCount).then(
      ({ count, until }) =>
        count > 0
          ? setStage({ name: 'asking', total: count, until })
          : end(`There is nothing to ${change}. Someone may have done it already.`),
      (error) => end(`${toApiError(error).message} Nothing was changed.`, true),
    );
    return () => stop.abort(CLOSED);
  }, []);

  const run = async (total: number, until: string | undefined): Promise<void> => {
    let done = 0;
    setCount(0);
    setStage({ name: 'running', total, until });
    try {
      // With `until`, dead letters that came after the count are left alone.
      const confirmed = selection.id ? selection : { ...selection, until };
      await changeLetters(change, confirmed, stop.signal, (count) => setCount((done = count)));
      end(`${did} ${letters(done)}.`);
    } catch (error) {
      const cause = stop.signal.aborted ? 'It stops after the current batch.' : toApiError(error).message;
      const text = `${cause} ${did} at least ${letters(done)} of ${number(total)}. It is safe to repeat.`;
      // A browser closes a dialog at a second Escape, whatever the page says.
      if (stop.signal.reason === CLOSED) notify(text);
      else end(text, !stop.signal.aborted);
    }
    refreshAll();
  };

  const buttons = stage.name === 'asking' && (
    <button class={change === 'discard' ? 'danger' : 'primary'} onClick={() => void run(stage.total, stage.until)}>
      {verb} {letters(stage.total)}
    </button>
  );
  return (
    <Dialog
      title={change === 'redrive' && selection.key !== undefined ? 'Free a parked key' : `${verb} dead letters`}
      isBusy={stage.name === 'running'}
      onStop={() => stop.abort()}
      closeText={{ counting: 'Cancel', asking: 'Cancel', running: 'Stop', ended: 'Close' }[stage.name]}
      buttons={buttons}
    >
      <p class="quote">{what}</p>
      <div role="status">
        {stage.name === 'counting' && <p class="loading">Counting: {letters(count)} so far…</p>}
        {stage.name === 'asking' && <p>{effect}</p>}
        {stage.name === 'running' && (
          <p>
            <progress aria-label="Progress" value={count} max={stage.total} />
            {number(count)} of {number(stage.total)}. Closing this tab stops it.
          </p>
        )}
        {stage.name === 'ended' && <p class={`banner ${stage.isFailure ? 'bad' : 'good'}`}>{stage.text}</p>}
      </div>
    </Dialog>
  );
}
