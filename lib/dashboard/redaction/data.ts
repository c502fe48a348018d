/** The data that `redact` receives and returns. A call has only the fields that belong to one thing on the page. */
export interface DashboardData {
  /** A message's subject. */
  subject?: string | undefined;
  /** An ordering key, a group's key, a message's id or a timer's name. */
  key?: string | undefined;
  /** A dead letter's headers, with their names in lower case. Repeated values are joined with commas. */
  headers?: Record<string, string | undefined> | undefined;
  /** A dead letter's payload, parsed, if it is JSON. An integer that a number would round is a string. */
  payload?: unknown;
  /** A dead letter's payload as it is stored. It is never shown: to show what is not JSON, decode it into `payload`. */
  bytes?: Uint8Array | undefined;
  /** An error's message, name or code, or another text that can quote your data, such as a problem in the status. */
  error?: string | undefined;
  /** An error's stack trace. It repeats the error's messages, so it is hidden if you change those and not this. */
  stack?: string | undefined;
}

/** Returns what the dashboard may show. A field that the result leaves out is hidden. If it throws, all are. */
export type DashboardRedact = (data: DashboardData) => DashboardData | Promise<DashboardData>;
