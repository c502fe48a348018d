import type { ModuleRef } from '@nestjs/core';
import type { InstanceOrProvider } from '../core/config/option-rules.js';
import { JetStreamConfigurationError } from '../core/errors.js';

/** Returns the instance that an option names. It must have that method. */
export type Resolve = <T extends object>(given: InstanceOrProvider<T>, option: string, method: keyof T & string) => T;

/** @param owner Names the handler or the module that has the options, in errors. */
export function providerResolver(moduleRef: ModuleRef, owner: string): Resolve {
  return <T extends object>(given: InstanceOrProvider<T>, option: string, method: keyof T & string): T => {
    if (typeof given !== 'function') return given;
    const problem = `${owner}: \`${option}\` names the class ${given.name}, which`;
    let instance: T;
    try {
      instance = moduleRef.get(given, { strict: false });
    } catch (cause) {
      throw new JetStreamConfigurationError(
        `${problem} is not a singleton provider. Add it to a module's \`providers\`, or pass an instance.`,
        { cause },
      );
    }
    if (typeof instance[method] !== 'function') {
      throw new JetStreamConfigurationError(`${problem} has no method ${method}().`);
    }
    return instance;
  };
}
