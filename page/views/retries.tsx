import type { VNode } from 'preact';
import { RetryButton } from '../actions/retry.js';
import { Filters, handlerFilter } from '../components/filters.js';
import { Panel, Title } from '../components/layout.js';
import { Empty, Loaded } from '../components/states.js';
import { Pages, Table } from '../components/table.js';
import { Due, ErrorText, HandlerLink, SubjectLink } from '../components/values.js';
import { useDashboard } from '../context.js';
import type { Answer } from '../data/api.js';
import { whatHoldsBack } from '../data/findings.js';
import type { Handler } from '../data/history.js';
import { useRead } from '../data/use-read.js';
import { links, type Parameters } from '../links.js';

type Retry = Answer<'retries'>['retries'][number];

const INTERVAL = 3000;
const SHOWN_ON_HANDLER = 5;
const WHY_UNLISTED = "A broadcast keeps its retries in each instance, and a staged handler in the service's database.";

interface Props {
  service: string;
  parameters: Parameters;
  handlers: readonly Handler[];
}

export function RetriesView({ service, parameters, handlers }: Props): VNode {
  const { consumer, after } = parameters;
  const reading = useRead('retries', { service, consumer, after }, INTERVAL);
  return (
    <>
      <Title text="Retries" detail="Messages that have failed, and will run again by themselves." />
      <Filters filters={[handlerFilter(handlers)]} parameters={parameters} />
      <Panel title="Waiting for the next attempt">
        <Loaded reading={reading}>
          {({ retries, next, unlisted }) => (
            <>
              {unlisted && (
                <p class="banner info">
                  The retries of {unlisted.join(', ')} cannot be listed. {WHY_UNLISTED}
                </p>
              )}
              <RetryTable service={service} retries={retries} handlers={handlers} hasMore={next !== null} />
              <Pages after={after} next={next} />
            </>
          )}
        </Loaded>
      </Panel>
    </>
  );
}

export function RetriesOfHandler({ service, consumer }: { service: string; consumer: string }): VNode {
  const reading = useRead('retries', { service, consumer }, INTERVAL);
  const hasMore = !!reading.data && (reading.data.retries.length > SHOWN_ON_HANDLER || reading.data.next !== null);
  return (
    <Panel title="Retries" actions={hasMore && <a href={links.retries(service, consumer)}>Show all</a>}>
      <Loaded reading={reading}>
        {({ retries, unlisted }) =>
          unlisted && retries.length === 0 ? (
            <Empty>They cannot be listed. {WHY_UNLISTED}</Empty>
          ) : (
            <RetryTable service={service} retries={retries.slice(0, SHOWN_ON_HANDLER)} hasMore={hasMore} />
          )
        }
      </Loaded>
    </Panel>
  );
}

interface TableProps {
  service: string;
  retries: readonly Retry[];
  /** Without them, the table is of one handler. */
  handlers?: readonly Handler[];
  hasMore: boolean;
}

function RetryTable({ service, retries, handlers, hasMore }: TableProps): VNode {
  const { readOnly } = useDashboard();
  const positionOf = ({ stream, sequence }: Retry): string => `${stream} #${sequence}`;
  const nextTry = ({ consumer, nextTryAt }: Retry): VNode => {
    const handler = handlers?.find((each) => each.consumer === consumer);
    return (
      <>
        <Due at={nextTryAt} />
        <span class="sub">{handler && whatHoldsBack(handler)}</span>
      </>
    );
  };
  const message = (retry: Retry): VNode => (
    <>
      {retry.subject ? <SubjectLink subject={retry.subject} /> : <code>{positionOf(retry)}</code>}
      {handlers && (
        <span class="sub">
          <HandlerLink service={service} consumer={retry.consumer} handlers={handlers} />
        </span>
      )}
    </>
  );
  return (
    <Table
      rows={retries}
      keyOf={({ consumer, sequence }) => `${consumer} ${sequence}`}
      empty={hasMore ? 'None so far. There is more to search.' : 'No message waits for a retry.'}
      columns={[
        { title: 'Message', kind: 'wide', cell: message },
        { title: 'Last error', kind: 'wide', cell: ({ error }) => <ErrorText error={error} /> },
        { title: 'Failed attempts', kind: 'number', cell: ({ attempts }) => attempts },
        { title: 'Next try', kind: 'number', cell: nextTry },
        !readOnly && {
          title: 'Actions',
          kind: 'actions',
          cell: (retry) => <RetryButton service={service} {...retry} subject={retry.subject ?? positionOf(retry)} />,
        },
      ]}
    />
  );
}
