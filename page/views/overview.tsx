import type { VNode } from 'preact';
import { Rate, Sparkline } from '../components/charts.js';
import { Figures } from '../components/figures.js';
import { FindingBadges, FindingList } from '../components/finding-list.js';
import { Panel, Title } from '../components/layout.js';
import { Table } from '../components/table.js';
import { Count, HandlerLink, Time } from '../components/values.js';
import type { ServiceView } from '../context.js';
import { findingsOfHandler, findingsOfService, nameOf, subjectOf } from '../data/findings.js';
import { type Handler, TOTAL } from '../data/history.js';
import { links } from '../links.js';

export function Overview(view: ServiceView): VNode {
  const { service, status, now, history } = view;
  const findings = findingsOfService(service, status, now);
  return (
    <>
      <Title text="Overview" />
      <Figures
        handlers={status.consumers}
        points={history.get(TOTAL)}
        deadLetters={status.deadLetters}
        deadLettersHref={links.letters(service)}
      />
      {status.deadLettersAreEstimated && (
        <p class="banner info">
          The numbers of dead letters here are estimates. The groups of dead letters have exact ones.
        </p>
      )}
      {findings.length > 0 ? <FindingList findings={findings} /> : <p class="banner good">Nothing needs attention.</p>}
      <Panel title="Handlers">
        <HandlerTable {...view} />
      </Panel>
    </>
  );
}

function HandlerTable({ service, status: { consumers }, now, history }: ServiceView): VNode {
  const name = (handler: Handler): VNode => (
    <>
      <HandlerLink service={service} consumer={handler.consumer} handlers={consumers} />
      <span class="sub code">{subjectOf(handler)}</span>
    </>
  );
  const rate = ({ consumer }: Handler): VNode => (
    <span class="trend">
      <Sparkline points={history.get(consumer)} measure="rate" />
      <span>
        <Rate points={history.get(consumer)} />
      </span>
    </span>
  );
  return (
    <Table
      rows={consumers.toSorted((a, b) => nameOf(a).localeCompare(nameOf(b)))}
      keyOf={({ consumer }) => consumer}
      empty="This service has no handlers."
      columns={[
        { title: 'Handler', kind: 'wide', cell: name },
        { title: 'State', cell: (each) => <FindingBadges findings={findingsOfHandler(service, each, now)} /> },
        { title: 'Deliveries/s', kind: 'number', cell: rate },
        { title: 'Lag', kind: 'number', cell: ({ lag }) => <Count value={lag} /> },
        { title: 'Unsettled', kind: 'number', cell: ({ unsettled }) => <Count value={unsettled} /> },
        { title: 'Oldest', kind: 'number', cell: ({ oldestAt }) => <Time at={oldestAt} isAge /> },
        {
          title: 'Dead letters',
          kind: 'number',
          cell: ({ consumer, deadLetters }) => (
            <Count value={deadLetters} href={links.letters(service, { consumer })} />
          ),
        },
      ]}
    />
  );
}
