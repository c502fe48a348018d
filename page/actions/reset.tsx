import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { ResetResult } from '../../lib/admin/reset.js';
import type { Changes } from '../../lib/dashboard/protocol.js';
import { Dialog } from '../components/dialog.js';
import { TimeField } from '../components/filters.js';
import { Prose } from '../components/prose.js';
import { useDashboard } from '../context.js';
import { change, toApiError } from '../data/api.js';
import { refreshAll } from '../data/use-read.js';

interface Props {
  service: string;
  consumer: string;
  name: string;
}

interface Form {
  from: 'unsettled' | 'sequence' | 'time';
  sequence: string;
  time: string;
  reprocess: boolean;
  force: boolean;
}

export function ResetButton(props: Props): VNode | null {
  const { readOnly, show } = useDashboard();
  return readOnly ? null : <button onClick={() => show(<ResetDialog {...props} />)}>Reset…</button>;
}

/** The reset itself is offered only after a dry run of the same form. */
function ResetDialog({ service, consumer, name }: Props): VNode {
  const [form, setForm] = useState<Form>({ from: 'time', sequence: '', time: '', reprocess: false, force: false });
  const [outcome, setOutcome] = useState<{ plan?: ResetResult; done?: ResetResult; refusal?: string }>({});
  const [isBusy, setBusy] = useState(false);
  const [mayForce, setMayForce] = useState(false);
  const edit = (changes: Partial<Form>): void => {
    // Force answers the warning for one position, so another position needs its own.
    setForm({ ...form, force: false, ...changes });
    setOutcome({});
  };
  const send = async (dryRun: boolean): Promise<void> => {
    if (isBusy) return;
    if (form.from !== 'unsettled' && !form[form.from]) return setOutcome({ refusal: `Enter the ${form.from}.` });
    setBusy(true);
    try {
      const result = await change('reset', { service, consumer, ...optionsOf(form), dryRun });
      setOutcome(dryRun ? { plan: result } : { done: result });
    } catch (thrown) {
      const { code, message, isDisconnection } = toApiError(thrown);
      if (code === 'needs-force') setMayForce(true);
      setOutcome({ refusal: isDisconnection && !dryRun ? `${message} The reset may have happened.` : message });
    }
    if (!dryRun) refreshAll();
    setBusy(false);
  };

  const { plan, done, refusal } = outcome;
  const buttons = !done && (
    <>
      <button class={plan ? undefined : 'primary'} aria-disabled={isBusy} onClick={() => void send(true)}>
        Dry run
      </button>
      <button class="danger" disabled={!plan} aria-disabled={isBusy} onClick={() => void send(false)}>
        Reset
      </button>
    </>
  );
  return (
    <Dialog title={`Reset ${name}`} isBusy={isBusy} closeText={done ? 'Close' : 'Cancel'} buttons={buttons}>
      <p>Moves the consumer to another position, usually to replay messages. Its workers can keep running.</p>
      <fieldset disabled={isBusy || done !== undefined}>
        <Position form={form} edit={edit} />
        <label class="check">
          <input type="checkbox" checked={form.reprocess} onChange={() => edit({ reprocess: !form.reprocess })} />
          Also run what idempotency and the inbox remember as finished
        </label>
        {mayForce && (
          <label class="check">
            <input type="checkbox" checked={form.force} onChange={() => edit({ force: !form.force })} />
            Force it, although messages are skipped
          </label>
        )}
      </fieldset>
      <div role="status">
        {refusal && (
          <p class="banner bad">
            <Prose text={refusal} />
          </p>
        )}
        {plan && <p class="banner info">{describe(plan)} Nothing has changed yet.</p>}
        {done && <p class="banner good">The consumer now delivers from sequence {done.sequence}.</p>}
      </div>
    </Dialog>
  );
}

function Position({ form, edit }: { form: Form; edit: (changes: Partial<Form>) => void }): VNode {
  return (
    <>
      <label>
        Deliver from
        <select value={form.from} onChange={(event) => edit({ from: event.currentTarget.value as Form['from'] })}>
          <option value="time">A time</option>
          <option value="sequence">A stream sequence</option>
          <option value="unsettled">The oldest unsettled message</option>
        </select>
      </label>
      {form.from === 'time' && (
        <label>
          Time, in your time zone
          <TimeField value={form.time} onValue={(time) => edit({ time })} />
        </label>
      )}
      {form.from === 'sequence' && (
        <label>
          Sequence
          <input
            type="number"
            min={1}
            value={form.sequence}
            onInput={(event) => edit({ sequence: event.currentTarget.value })}
          />
        </label>
      )}
    </>
  );
}

function optionsOf({ from, sequence, time, reprocess, force }: Form): Partial<Changes['reset']['query']> {
  return {
    reprocess,
    force,
    ...(from === 'time' && { time }),
    ...(from === 'sequence' && { sequence: Number(sequence) }),
  };
}

function describe({ sequence, from, deliveredUpTo }: ResetResult): string {
  const again =
    sequence <= deliveredUpTo
      ? `Its messages from ${sequence} to ${deliveredUpTo} would be delivered again.`
      : 'No message would be delivered again.';
  const move = sequence === from ? `stay at sequence ${from}` : `move from sequence ${from} to ${sequence}`;
  const skipped = sequence > from ? ` Its unfinished messages from ${from} to ${sequence - 1} would be skipped.` : '';
  return `It would ${move}.${skipped} ${again}`;
}
