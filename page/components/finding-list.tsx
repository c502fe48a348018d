import type { VNode } from 'preact';
import type { Finding } from '../data/findings.js';
import { Panel } from './layout.js';
import { Prose } from './prose.js';
import { Badge } from './values.js';

const SHOWN_AT_FIRST = 6;

interface Props {
  findings: readonly Finding[];
  /** What the view itself is about, which the findings need not repeat. */
  about?: string | undefined;
}

export function FindingList({ findings, about }: Props): VNode {
  const rest = findings.slice(SHOWN_AT_FIRST);
  return (
    <Panel title="Needs attention">
      <Items findings={findings.slice(0, SHOWN_AT_FIRST)} about={about} />
      {rest.length > 0 && (
        <details class="more">
          <summary>{rest.length} more</summary>
          <Items findings={rest} about={about} />
        </details>
      )}
    </Panel>
  );
}

function Items({ findings, about: known }: Props): VNode {
  return (
    <ul class="findings">
      {findings.map(({ tone, label, about, href, text }, index) => (
        <li key={index}>
          <Badge tone={tone}>{label}</Badge>
          <span>
            {about !== known && <span class="name">{about}: </span>}
            <Prose text={text} />
          </span>
          {href !== location.hash && (
            <a href={href} aria-label={`Show ${label} of ${about}`}>
              Show
            </a>
          )}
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
