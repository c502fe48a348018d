import type { VNode } from 'preact';
import { LetterButtons } from '../actions/letter-change.js';
import { Facts, Panel, Title } from '../components/layout.js';
import { Empty, Loaded } from '../components/states.js';
import { Badge, HandlerLink, Time } from '../components/values.js';
import type { Answer } from '../data/api.js';
import type { Handler } from '../data/history.js';
import { useRead } from '../data/use-read.js';
import { bytes, moment } from '../format.js';
import { links } from '../links.js';
import { REASONS } from '../reasons.js';

type Letter = Answer<'letter'>;

interface Props {
  service: string;
  handlers: readonly Handler[];
}

const FORMATS = { json: 'JSON', text: 'text', binary: 'binary, in hex', hidden: 'hidden' };

export function LetterView({ service, id, handlers }: Props & { id: string }): VNode {
  const reading = useRead('letter', { service, id }, Infinity);
  const code = reading.error?.code;
  if (code === 'not-found') {
    return (
      <>
        <Title text={`Dead letter ${id}`} />
        <Empty>
          This dead letter is gone: it was redriven or discarded, or has expired.{' '}
          <a href={links.letters(service)}>Show the dead letters.</a>
        </Empty>
      </>
    );
  }
  const letter = reading.data;
  return (
    <>
      <Title text={letter?.subject || `Dead letter ${id}`} detail={letter && `Dead letter ${id}`}>
        {letter && (
          <a class="button" href={links.trace(letter.subject)}>
            Trace
          </a>
        )}
        {(letter || code === 'corrupt') && (
          <LetterButtons selection={{ service, id }} what={<code>{letter?.subject ?? id}</code>} />
        )}
      </Title>
      <Loaded reading={reading}>{(letter) => <Details service={service} handlers={handlers} letter={letter} />}</Loaded>
    </>
  );
}

function Details({ service, handlers, letter }: Props & { letter: Letter }): VNode {
  const { consumer, key, error, reason, failedAt, payload, headers } = letter;
  return (
    <>
      <Panel title="Failure">
        <Facts
          facts={[
            ['Error', <span class="lines">{`${error.name}: ${error.message}`}</span>],
            ['Code', error.code],
            ...(error.causes ?? []).map(({ name, message }) => ['Caused by', `${name}: ${message}`] as const),
            [
              'Reason',
              <>
                <Badge tone="plain">{reason}</Badge> {REASONS[reason]}
              </>,
            ],
            ['Handler', <HandlerLink service={service} consumer={consumer} handlers={handlers} />],
            ['Parked key', key && <code>{key}</code>],
            ['Attempts', letter.attempts],
            [
              'Failed',
              <>
                {moment(failedAt)}{' '}
                <span class="muted">
                  (<Time at={failedAt} />)
                </span>
              </>,
            ],
            ['Original', `Sequence ${letter.sequence} of ${letter.stream}`],
          ]}
        />
      </Panel>
      <div class="columns">
        <Panel
          title="Payload"
          hint={`${bytes(letter.size)}, ${FORMATS[payload.format]}${payload.isCut ? '. Only its start is shown.' : ''}`}
        >
          {payload.text ? (
            <Code text={payload.text} />
          ) : (
            <Empty>{payload.format === 'hidden' ? 'This dashboard hides the payload.' : 'The payload is empty.'}</Empty>
          )}
        </Panel>
        <Panel title="Headers">
          {headers.length > 0 ? (
            <Facts facts={headers.map(([name, value]) => [name, <code>{value}</code>])} />
          ) : (
            <Empty>There are no headers to show.</Empty>
          )}
        </Panel>
      </div>
      <Panel title="Stack trace">
        {error.stack ? <Code text={error.stack} /> : <Empty>There is no stack trace to show.</Empty>}
      </Panel>
    </>
  );
}

/** It takes the focus, so that the keyboard can scroll it. */
function Code({ text }: { text: string }): VNode {
  return <pre tabIndex={0}>{text}</pre>;
}
