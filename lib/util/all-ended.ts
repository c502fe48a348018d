/** Like `Promise.all`, but it rejects only after all of the work has ended, so that none is left running. */
export async function allEnded(work: readonly (Promise<unknown> | undefined)[]): Promise<void> {
  for (const result of await Promise.allSettled(work.filter((each) => each !== undefined)))
    if (result.status === 'rejected') throw result.reason;
}
