import { type ArgumentsHost, Catch, type RpcExceptionFilter, type Type } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA } from '@nestjs/common/constants.js';
import { Observable } from 'rxjs';
import { currentContext } from '../util/async-context.js';
import { filterHint } from './http-only.js';
import { currentInvocation } from './invocation.js';

// Nest turns an unhandled error into "Internal server error", and a user's filter can make it look like success. So
// Nest is made to ask the transport's filter first. If the application has its own filters, this one only records the
// error while Nest matches it against `@Catch`, and Nest continues with the others. If not, this one catches the error.

/** Wraps the original error in an Observable that can be recognised without subscribing to it. */
export class Captured extends Observable<never> {
  constructor(readonly error: unknown) {
    super((subscriber) => subscriber.error(error));
  }
}

class AnyUnfilteredError {
  static [Symbol.hasInstance](error: unknown): boolean {
    const invocation = currentInvocation.getStore();
    if (invocation) invocation.context ??= currentContext();
    if (!invocation?.hasFilters) return true;
    invocation.caught = { failed: true, error };
    return false;
  }
}

@Catch(AnyUnfilteredError)
class CaptureFilter implements RpcExceptionFilter<unknown> {
  catch(error: unknown): Observable<never> {
    return new Captured(error);
  }
}

const captureFilter = new CaptureFilter();

function filtersOn(target: object): unknown[] {
  const filters = (Reflect.getMetadata(EXCEPTION_FILTERS_METADATA, target) as unknown[] | undefined) ?? [];
  return filters.filter((filter) => filter !== captureFilter);
}

/** Adds the transport's filter at the end of the method's list, because Nest asks the last filter first. */
export function addCaptureFilter(method: object): void {
  const filters = Reflect.getOwnMetadata(EXCEPTION_FILTERS_METADATA, method) as unknown[] | undefined;
  if (filters?.at(-1) === captureFilter) return;
  Reflect.defineMetadata(EXCEPTION_FILTERS_METADATA, [...filtersOn(method), captureFilter], method);
}

/** Returns true if the application has put exception filters on the controller or the method. */
export function hasOwnFilters(controller: Type, method: object): boolean {
  return filtersOn(controller).length + filtersOn(method).length > 0;
}

/**
 * Runs the filters, and captures the error if none handles it, or if one fails because there is no HTTP response.
 * Otherwise Nest would log each such error itself, with all of its fields.
 */
export function captureUnhandled(error: unknown, host: ArgumentsHost, runFilters: () => unknown): Observable<unknown> {
  const invocation = currentInvocation.getStore();
  const unlessHttpOnly = (thrown: unknown): Captured => {
    const hint = filterHint(thrown, host);
    if (!hint || !invocation) throw thrown;
    invocation.hint = hint;
    return new Captured(error);
  };
  try {
    const answer = runFilters();
    // Nest also accepts a promise from a filter, although its types do not say so.
    return (
      answer instanceof Promise ? answer.catch(unlessHttpOnly) : (answer ?? new Captured(error))
    ) as Observable<unknown>;
  } catch (thrown) {
    return unlessHttpOnly(thrown);
  }
}
