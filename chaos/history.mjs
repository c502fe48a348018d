import { openSync, readdirSync, readFileSync, writeSync } from 'node:fs';
import { basename, join } from 'node:path';

/** Returns milliseconds, from a clock that all processes of the machine share. */
export const now = () => Number(process.hrtime.bigint() / 1000n) / 1000;

/** Each process appends to a file of its own, synchronously, so that a SIGKILL loses no event. */
export function openHistory(folder, name) {
  const file = openSync(join(folder, `${name}.jsonl`), 'a');
  return (type, details) => void writeSync(file, `${JSON.stringify({ type, at: now(), ...details })}\n`);
}

/** Returns the events of all processes, sorted by time. `by` is the process's name. */
export function readHistory(folder) {
  const read = (file) => {
    const by = basename(file, '.jsonl');
    const wholeLines = readFileSync(join(folder, file), 'utf8').split('\n').slice(0, -1);
    return wholeLines.map((line) => Object.assign(JSON.parse(line), { by }));
  };
  const files = readdirSync(folder).filter((file) => file.endsWith('.jsonl'));
  return files.flatMap(read).sort((a, b) => a.at - b.at);
}
