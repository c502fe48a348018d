import type { VNode } from 'preact';
import { type Filter, Filters } from '../components/filters.js';
import { Panel, Title } from '../components/layout.js';
import { Empty, Loaded } from '../components/states.js';
import { Pages, Table } from '../components/table.js';
import { Badge, SubjectLink, Time } from '../components/values.js';
import type { ServiceView } from '../context.js';
import { useRead } from '../data/use-read.js';
import { number } from '../format.js';
import { links, type Parameters } from '../links.js';

const FILTERS: readonly Filter[] = [
  { name: 'subject', label: 'Subject', example: 'carts.*.abandoned' },
  { name: 'timer', label: 'Timer name' },
];
const INTERVAL = 10_000;

export function SchedulesView({ service, status, parameters }: ServiceView & { parameters: Parameters }): VNode {
  const schedules = status.consumers.flatMap(({ consumer, cron }) => (cron ? [{ consumer, ...cron }] : []));
  const hint = status.timers && `${number(status.timers.waiting)} waiting, in the order in which they were set.`;
  return (
    <>
      <Title text="Timers and cron" />
      <Panel title="Cron schedules">
        <Table
          rows={schedules}
          keyOf={({ consumer }) => consumer}
          empty="This service has no cron handler."
          columns={[
            {
              title: 'Name',
              kind: 'wide',
              cell: ({ consumer, name, overdueSince }) => (
                <>
                  <a class="name" href={links.handler(service, consumer)}>
                    {name}
                  </a>{' '}
                  {overdueSince && (
                    <Badge tone="warn">
                      A tick was due <Time at={overdueSince} />
                    </Badge>
                  )}
                </>
              ),
            },
            { title: 'Schedule', cell: ({ expression }) => <code class="unbroken">{expression}</code> },
            { title: 'Time zone', cell: ({ timeZone }) => timeZone },
            { title: 'Missed ticks', cell: ({ missed }) => missed },
            { title: 'Last tick', kind: 'number', cell: ({ lastTickAt }) => <Time at={lastTickAt} /> },
            { title: 'Next tick', kind: 'number', cell: ({ nextTickAt }) => <Time at={nextTickAt} /> },
          ]}
        />
      </Panel>
      <Panel title="Timers and delayed messages" hint={hint}>
        {status.timers ? (
          <Timers service={service} parameters={parameters} />
        ) : (
          <Empty>None of this service's streams allows schedules.</Empty>
        )}
      </Panel>
    </>
  );
}

function Timers({ service, parameters }: { service: string; parameters: Parameters }): VNode {
  const { subject, timer, after } = parameters;
  const reading = useRead('timers', { service, subject, timer, after }, INTERVAL);
  return (
    <>
      <Filters filters={FILTERS} parameters={parameters} />
      <Loaded reading={reading}>
        {({ timers, next }) => (
          <>
            <Table
              rows={timers}
              keyOf={({ stream, sequence }) => `${stream} ${sequence}`}
              empty={next ? 'None so far. The next page searches further.' : 'No timers here.'}
              columns={[
                { title: 'Subject', kind: 'wide', cell: ({ subject }) => <SubjectLink subject={subject} /> },
                { title: 'Timer', cell: ({ timer }) => timer ?? <span class="muted">unnamed</span> },
                { title: 'Stream', cell: ({ stream }) => stream },
                { title: 'Set', kind: 'number', cell: ({ setAt }) => <Time at={setAt} /> },
                { title: 'Due', kind: 'number', cell: ({ dueAt }) => <Time at={dueAt} /> },
              ]}
            />
            <Pages after={after} next={next} />
          </>
        )}
      </Loaded>
    </>
  );
}
