/** A message in one of the service's own streams cannot be read as the record that belongs there. */
export class CorruptRecord extends Error {
  override name = 'JetStreamCorruptRecordError';

  constructor(
    what: string,
    readonly stream: string,
    readonly sequence: number,
    advice: string,
  ) {
    super(`The ${what} at sequence ${sequence} of the stream ${stream} is corrupt. ${advice}`);
  }
}

/** Reports a corrupt record to the user. It must not throw. */
export type ReportCorrupt = (error: CorruptRecord) => void;

/** Returns the command that deletes one message. */
export function removeCommand(stream: string, sequence: number): string {
  return `\`nats stream rmm ${stream} ${sequence}\``;
}
