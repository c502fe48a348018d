import type { VNode } from 'preact';
import { PauseButton } from '../actions/pause.js';
import { Tile } from '../components/charts.js';
import { Panel, Title } from '../components/layout.js';
import { Empty } from '../components/states.js';
import { Table } from '../components/table.js';
import { Badge, Count, HandlerLink, Time } from '../components/values.js';
import { type ServiceView, useDashboard } from '../context.js';
import { sqlTrouble } from '../data/findings.js';
import type { Status } from '../data/history.js';

type Source = Status['sources'][number];

export function OutboxView({ service, status }: ServiceView): VNode {
  return (
    <>
      <Title text="Outbox and sources" />
      <Database service={service} status={status} />
      <Panel title="Sources and mirrors">
        <Sources service={service} sources={status.sources} />
      </Panel>
    </>
  );
}

function Database({ service, status }: Pick<ServiceView, 'service' | 'status'>): VNode {
  const { inbox, outbox, consumers } = status;
  const staleness = status.sqlIsStale && (
    <p class="banner warn">
      {sqlTrouble(status)}{' '}
      {status.sqlReportedAt && outbox && (
        <>
          These figures are from <Time at={status.sqlReportedAt} />.
        </>
      )}
    </p>
  );
  if (!inbox || !outbox) {
    if (staleness) return staleness;
    return (
      <Panel title="Outbox">
        <Empty>There are no figures from a database. The service may not use JetStreamSqlModule.</Empty>
      </Panel>
    );
  }
  const backlog = (title: string, { backlog, oldestAt }: typeof inbox | typeof outbox): VNode => (
    <Tile title={title} value={<Count value={backlog} />}>
      <span class="muted">
        {oldestAt ? (
          <>
            The oldest is from <Time at={oldestAt} />.
          </>
        ) : status.sqlIsStale ? (
          'Nothing waited then.'
        ) : (
          'Nothing waits.'
        )}
      </span>
    </Tile>
  );
  return (
    <>
      {staleness}
      <div class="tiles">
        {backlog('Outbox rows to publish', outbox)}
        {backlog('Staged messages to process', inbox)}
      </div>
      <Panel
        title="Failing outbox rows"
        hint="The oldest ones, up to 100. Later rows with the same key wait behind a failing one."
      >
        <Table
          rows={outbox.failing}
          keyOf={({ row }) => row}
          empty={status.sqlIsStale ? 'No row was failing then.' : 'No row is failing.'}
          columns={[
            {
              title: 'Subject',
              kind: 'wide',
              cell: ({ subject, key }) => (
                <>
                  <code>{subject}</code>
                  {key !== null && <span class="sub">Key {key}</span>}
                </>
              ),
            },
            { title: 'Error', kind: 'wide', cell: ({ error }) => <span class="error-text">{error}</span> },
            { title: 'Attempts', kind: 'number', cell: ({ attempts }) => attempts },
            { title: 'Row', kind: 'number', cell: ({ row }) => row },
          ]}
        />
      </Panel>
      {inbox.consumers.length > 0 && (
        <Panel title="Staged messages">
          <Table
            rows={inbox.consumers}
            keyOf={({ consumer }) => consumer}
            empty=""
            columns={[
              {
                title: 'Handler',
                kind: 'wide',
                cell: ({ consumer }) => <HandlerLink service={service} consumer={consumer} handlers={consumers} />,
              },
              { title: 'Messages', kind: 'number', cell: ({ backlog }) => <Count value={backlog} /> },
              { title: 'Oldest', kind: 'number', cell: ({ oldestAt }) => <Time at={oldestAt} isAge /> },
            ]}
          />
        </Panel>
      )}
    </>
  );
}

function Sources({ service, sources }: { service: string; sources: readonly Source[] }): VNode {
  const { readOnly } = useDashboard();
  const copy = ({ stream, kind, origin, domain, filters, problems }: Source): VNode => (
    <>
      <span class="name">{stream}</span> {kind === 'mirror' ? 'mirrors' : 'copies'} <span class="name">{origin}</span>
      {domain && ` in the domain ${domain}`}
      <span class="sub code">{filters.filter((filter) => filter !== '>').join(' ')}</span>
      {problems.map((problem) => (
        <p key={problem}>{problem}</p>
      ))}
    </>
  );
  const state = ({ problems, paused }: Source): VNode => {
    if (problems.length > 0) return <Badge tone="bad">Problem</Badge>;
    return paused ? <Badge tone="warn">Paused</Badge> : <Badge tone="good">OK</Badge>;
  };
  const button = ({ stream, origin, domain, paused, consumer }: Source): VNode | null =>
    consumer ? (
      <PauseButton target={{ service, stream, origin, domain }} name={`${stream} from ${origin}`} isPaused={paused} />
    ) : null;
  return (
    <Table
      rows={sources}
      keyOf={({ stream, origin, domain, filters }) => [stream, origin, domain, ...filters].join(' ')}
      empty="None of this service's streams copies another."
      columns={[
        { title: 'Stream', kind: 'wide', cell: copy },
        { title: 'State', cell: state },
        { title: 'Lag', kind: 'number', cell: ({ lag }) => <Count value={lag} /> },
        !readOnly && { title: 'Actions', kind: 'actions', cell: button },
      ]}
    />
  );
}
