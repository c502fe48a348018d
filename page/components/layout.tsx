import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useId } from 'preact/hooks';

interface TitleProps {
  text: string;
  /** A line under the title. */
  detail?: ComponentChildren;
  /** The view's actions. */
  children?: ComponentChildren;
}

export function Title({ text, detail, children }: TitleProps): VNode {
  useEffect(() => {
    document.title = `${text} · nest-jetstream`;
  }, [text]);
  return (
    <div class="title">
      <div>
        <h1>{text}</h1>
        {detail && <p class="muted">{detail}</p>}
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

interface PanelProps {
  title: string;
  hint?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Panel({ title, hint, actions, children }: PanelProps): VNode {
  const id = useId();
  return (
    <section class="panel" aria-labelledby={id}>
      <div class="panel-head">
        <div>
          <h2 id={id}>{title}</h2>
          {hint && <p class="muted">{hint}</p>}
        </div>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

/** Names with their values. One with no value is left out. */
export function Facts({ facts }: { facts: readonly (readonly [string, ComponentChildren])[] }): VNode {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value != null && value !== false)
        .map(([name, value], index) => (
          <div key={index}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
