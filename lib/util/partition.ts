/** Computes the server's `partition()` mapping: 32-bit FNV-1a of the key's bytes, modulo the count. */
export function partitionOf(key: string, count: number): number {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(key)) hash = Math.imul(hash ^ byte, 0x01000193);
  return (hash >>> 0) % count;
}
