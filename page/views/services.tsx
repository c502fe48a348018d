import type { VNode } from 'preact';
import { FindingBadges } from '../components/finding-list.js';
import { Title } from '../components/layout.js';
import { Empty, Loaded } from '../components/states.js';
import { Pages } from '../components/table.js';
import { Count } from '../components/values.js';
import { useDashboard } from '../context.js';
import { findingsOfService } from '../data/findings.js';
import { useStatus } from '../data/use-status.js';
import { counted } from '../format.js';
import { links } from '../links.js';

/** Each card reads its service's status, so their number is bounded. */
const PAGE_SIZE = 12;
const INTERVAL = 10_000;

export function ServicesView({ after }: { after: string | undefined }): VNode {
  const { services } = useDashboard();
  const start = services.indexOf(after ?? '') + 1;
  const shown = services.slice(start, start + PAGE_SIZE);
  return (
    <>
      <Title text="Services" detail={`${counted(services.length, 'service')} in this NATS account`} />
      {services.length === 0 && (
        <Empty>No service has started here yet. One appears when its first handler starts.</Empty>
      )}
      <ul class="cards">
        {shown.map((service) => (
          <ServiceCard key={service} service={service} />
        ))}
      </ul>
      <Pages after={after} next={start + PAGE_SIZE < services.length ? shown.at(-1)! : null} />
    </>
  );
}

function ServiceCard({ service }: { service: string }): VNode {
  const reading = useStatus(service, INTERVAL);
  return (
    <li class="panel card">
      <h2>
        <a href={links.overview(service)}>{service}</a>
      </h2>
      <Loaded reading={reading}>
        {({ status, at }) => (
          <>
            <FindingBadges findings={findingsOfService(service, status, Date.parse(at))} />
            <dl>
              <dt>Handlers</dt>
              <dd>{status.consumers.length}</dd>
              <dt>Lag</dt>
              <dd>
                <Count value={status.consumers.reduce((sum, { lag }) => sum + lag, 0)} />
              </dd>
              <dt>Dead letters</dt>
              <dd>
                <Count value={status.deadLetters} />
              </dd>
            </dl>
          </>
        )}
      </Loaded>
    </li>
  );
}
