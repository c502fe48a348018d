/** The state of a handler with `group`. */
export type GroupStatus = object;
