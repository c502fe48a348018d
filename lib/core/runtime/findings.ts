/** What a health check has found. A problem makes it `down`, and a warning does not. */
export interface Findings {
  readonly problems: string[];
  readonly warnings: string[];
}
