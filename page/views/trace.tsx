import type { VNode } from 'preact';
import type { TraceState } from '../../lib/admin/trace/types.js';
import { RetryButton } from '../actions/buttons.js';
import { Panel, Title } from '../components/layout.js';
import { Empty, Loaded } from '../components/states.js';
import { Pages, Table } from '../components/table.js';
import { Badge, ErrorText, Time } from '../components/values.js';
import { useDashboard } from '../context.js';
import type { Answer } from '../data/api.js';
import type { Tone } from '../data/findings.js';
import { useRead } from '../data/use-read.js';
import { counted } from '../format.js';
import { links, type Parameters } from '../links.js';

type Message = Answer<'trace'>['messages'][number];
type Traced = Message['handlers'][number];

const INTERVAL = 5000;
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

export function TraceView({ parameters: { subject, after } }: { parameters: Parameters }): VNode {
  const reading = useRead('trace', subject ? { subject, after } : undefined, INTERVAL);
  if (!subject) {
    return (
      <>
        <Title text="Trace" detail="Where a message is, in every handler of every service." />
        <Empty>
          Type a subject into the search box, and press Enter. <code>*</code> stands for one part, and <code>&gt;</code>{' '}
          for the rest, so <code>orders.42.&gt;</code> finds every message of order 42.
        </Empty>
      </>
    );
  }
  return (
    <>
      <Title text={`Trace of ${subject}`} detail="Where each message is, in every handler of every service." />
      <Loaded reading={reading}>
        {({ messages, notes, next }) => (
          <>
            {notes.map((note) => (
              <p key={note} class="banner info">
                {note}
              </p>
            ))}
            {messages.length === 0 && (
              <Empty>
                {next
                  ? 'None so far. The next page searches further.'
                  : 'No message was found. A stream may have removed it since it was settled.'}
              </Empty>
            )}
            {messages.map((message) => (
              <MessagePanel key={`${message.stream} ${message.sequence} ${message.storedAt}`} message={message} />
            ))}
            <Pages after={after} next={next} />
          </>
        )}
      </Loaded>
    </>
  );
}

function MessagePanel({ message }: { message: Message }): VNode {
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
    </>
  );
  const handler = ({ service, consumer }: Traced): VNode => (
    <>
      {services.includes(service) ? (
        <a class="name" href={links.handler(service, consumer)}>
          {consumer}
        </a>
      ) : (
        <span class="name">{consumer}</span>
      )}
      <span class="sub">{service}</span>
    </>
  );
  const action = ({ service, consumer, state, deadLetter }: Traced): VNode | null => {
    if (!services.includes(service)) return null;
    if (state === 'retrying') return <RetryButton service={service} consumer={consumer} sequence={sequence} />;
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

function Details({ traced: { error, attempts, nextTryAt, key, detail } }: { traced: Traced }): VNode {
  return (
    <>
      {error && <ErrorText error={error} />}
      <span class="sub">
        {!!attempts && `${counted(attempts, 'attempt')} failed. `}
        {nextTryAt && (
          <>
            Next try <Time at={nextTryAt} />.{' '}
          </>
        )}
        {key !== undefined && (
          <>
            Key <code>{key}</code>.{' '}
          </>
        )}
        {detail}
      </span>
    </>
  );
}
