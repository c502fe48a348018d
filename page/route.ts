import { useEffect, useState } from 'preact/hooks';
import { address, type Parameters } from './links.js';

export interface Route {
  path: string[];
  parameters: Parameters;
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const follow = (): void => setRoute(currentRoute());
    addEventListener('hashchange', follow);
    follow();
    return () => removeEventListener('hashchange', follow);
  }, []);
  return route;
}

/** The browser's own event comes later, and a click that has left a filter's field must already act on the new view. */
export function goTo(href: string): void {
  location.hash = href;
  dispatchEvent(new Event('hashchange'));
}

/** Returns the address of the current view with some parameters changed. */
export function withParameters(changes: Parameters): string {
  const { path, parameters } = currentRoute();
  return address(path, { ...parameters, ...changes });
}

function currentRoute(): Route {
  const [, path = '', query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash)!;
  const given = [...new URLSearchParams(query)].filter(([, value]) => value);
  return { path: path.split('/').filter(Boolean).map(decoded), parameters: Object.fromEntries(given) };
}

function decoded(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    // A link that was cut off in a chat then leads to "not found".
    return segment;
  }
}
