import type { Permissions } from './manifest.js';

/** Returns the lines of a user's `permissions` in a nats-server configuration. */
export function permissionsBlock({ publish, subscribe, responds }: Permissions): string[] {
  // The server reads a bare word that starts with `$` as a variable, and leaves a quoted one as it is.
  const allow = (action: string, subjects: readonly string[]): string[] => [
    `  ${action}: {`,
    '    allow: [',
    ...subjects.map((subject) => `      ${JSON.stringify(subject)}`),
    '    ]',
    '  }',
  ];
  return [
    'permissions: {',
    ...allow('publish', publish),
    ...allow('subscribe', subscribe),
    // A method that returns an Observable sends several replies.
    ...(responds ? ['  allow_responses: { max: -1, expires: "1h" }'] : []),
    '}',
  ];
}
