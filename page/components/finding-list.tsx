import type { VNode } from 'preact';
import type { Finding } from '../data/findings.js';
import { Panel } from './layout.js';
import { Badge } from './values.js';

const SHOWN_AT_FIRST = 6;

export function FindingList({ findings }: { findings: readonly Finding[] }): VNode {
  const rest = findings.slice(SHOWN_AT_FIRST);
  return (
    <Panel title="Needs attention">
      <Items findings={findings.slice(0, SHOWN_AT_FIRST)} />
      {rest.length > 0 && (
        <details class="more">
          <summary>{rest.length} more</summary>
          <Items findings={rest} />
        </details>
      )}
    </Panel>
  );
}

function Items({ findings }: { findings: readonly Finding[] }): VNode {
  return (
    <ul class="findings">
      {findings.map(({ tone, label, about, href, text }, index) => (
        <li key={index}>
          <Badge tone={tone}>{label}</Badge>
          <span>
            {href === location.hash ? (
              ''
            ) : (
              <a class="name" href={href}>
                {about}
              </a>
            )}{' '}
            {text}
          </span>
        </li>
      ))}
    </ul>
  );
}

/** One badge for each kind of finding, or one that says that there is none. */
export function FindingBadges({ findings }: { findings: readonly Finding[] }): VNode {
  const tones = new Map(findings.map(({ label, tone }) => [label, tone]));
  return (
    <span class="badges">
      {tones.size === 0 && <Badge tone="good">OK</Badge>}
      {[...tones].map(([label, tone]) => (
        <Badge key={label} tone={tone}>
          {label}
        </Badge>
      ))}
    </span>
  );
}
