/** Returns the servers' configuration of the one account. -1 is no limit on its storage. */
export function accountWith(maxFile = -1) {
  return [
    `accounts { CHAOS { jetstream { max_file: ${maxFile} }, users: [{ user: chaos, password: chaos }] } }`,
    'no_auth_user: chaos',
  ].join('\n');
}
