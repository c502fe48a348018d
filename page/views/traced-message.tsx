import type { VNode } from 'preact';
import type { TraceState } from '../../lib/admin/trace/types.js';
import { RetryButton } from '../actions/retry.js';
import { Panel } from '../components/layout.js';
import { Prose } from '../components/prose.js';
import { Table } from '../components/table.js';
import { Badge, Due, ErrorText, Time } from '../components/values.js';
import { useDashboard } from '../context.js';
import type { Answer } from '../data/api.js';
import type { Tone } from '../data/findings.js';
import { counted } from '../format.js';
import { links } from '../links.js';

export type Message = Answer<'trace'>['messages'][number];
type Traced = Message['handlers'][number];

const STATES: Record<TraceState, [text: string, tone: Tone]> = {
  undelivered: ['Not yet delivered', 'plain'],
  running: ['Running or waiting', 'info'],
  retrying: ['Retrying', 'warn'],
  scheduled: ['Scheduled', 'info'],
  parked: ['Parked', 'bad'],
  'dead-letter': ['Dead letter', 'bad'],
  settled: ['Settled', 'good'],
  unknown: ['Unknown', 'plain'],
};

export function MessagePanel({ message }: { message: Message }): VNode {
  const { services } = useDashboard();
  const { subject, stream, sequence, storedAt, dueAt, timer, id } = message;
  const hint = (
    <>
      {dueAt && (
        <>
          {timer ? `The timer ${timer} is due` : 'Due'} <Time at={dueAt} /> ·{' '}
        </>
      )}
      Stored <Time at={storedAt} /> · sequence {sequence} of {stream}
      {id && ` · id ${id}`}
      {message.isRemoved && ' · no longer in the stream'}
    </>
  );
  const handler = ({ service, consumer, handler: name = consumer }: Traced): VNode => (
    <>
      {services.includes(service) ? (
        <a class="name" href={links.handler(service, consumer)} title={consumer}>
          {name}
        </a>
      ) : (
        <span class="name" title={consumer}>
          {name}
        </span>
      )}
      <span class="sub">{service}</span>
    </>
  );
  const action = ({ service, consumer, state, attempts = 0, deadLetter }: Traced): VNode | null => {
    if (!services.includes(service)) return null;
    if (state === 'retrying')
      return (
        <RetryButton service={service} consumer={consumer} sequence={sequence} subject={subject} attempts={attempts} />
      );
    return deadLetter ? (
      <a class="button" href={links.letter(service, deadLetter)}>
        Open
      </a>
    ) : null;
  };
  return (
    <div class="traced">
      <Panel title={subject} hint={hint}>
        <Table
          rows={message.handlers}
          keyOf={({ service, consumer }) => `${service} ${consumer}`}
          empty="No handler reads this subject."
          columns={[
            { title: 'Handler', kind: 'wide', cell: handler },
            { title: 'State', cell: ({ state }) => <Badge tone={STATES[state][1]}>{STATES[state][0]}</Badge> },
            { title: 'Details', kind: 'wide', cell: (traced) => <Details traced={traced} /> },
            { title: 'Actions', kind: 'actions', cell: action },
          ]}
        />
      </Panel>
    </div>
  );
}

function Details({ traced: { state, error, attempts, nextTryAt, key, detail } }: { traced: Traced }): VNode {
  return (
    <>
      {error && <ErrorText error={error} />}
      <span class="sub">
        {!!attempts && `${counted(attempts, 'attempt')} failed. `}
        {nextTryAt && (
          <>
            Next try <Due at={nextTryAt} />.{' '}
          </>
        )}
        {key !== undefined && (
          <>
            Key <code>{key}</code>.{' '}
          </>
        )}
        {detail ? <Prose text={detail} /> : state === 'settled' && 'It succeeded, or was skipped or discarded.'}
      </span>
    </>
  );
}
