import type { VNode } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';

const STORED_AS = 'nest-jetstream.theme';

/** Switches between light and dark. Until it is pressed, the page follows the system. */
export function ThemeButton(): VNode {
  const [chosen, choose] = useState(() => localStorage.getItem(STORED_AS));
  useLayoutEffect(() => {
    if (!chosen) return;
    document.documentElement.dataset.theme = chosen;
    localStorage.setItem(STORED_AS, chosen);
  }, [chosen]);
  const isDark = chosen ? chosen === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  const other = isDark ? 'light' : 'dark';
  return (
    <button
      class="icon"
      aria-label={`Use the ${other} theme`}
      title={`Use the ${other} theme`}
      onClick={() => choose(other)}
    >
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <circle cx="8" cy="8" r="6.25" fill="none" stroke="currentColor" stroke-width="1.5" />
        <path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor" />
      </svg>
    </button>
  );
}
