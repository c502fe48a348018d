import { Controller, Inject } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';

/** Returns a controller whose method calls `handle(payload, ctx, modules)`, decorated as the TypeScript compiler would. */
export function controllerFor(decorator, handle) {
  class Jobs {
    constructor(modules) {
      this.modules = modules;
    }

    handle(payload, ctx) {
      return handle(payload, ctx, this.modules);
    }
  }
  Inject(ModuleRef)(Jobs, undefined, 0);
  Payload()(Jobs.prototype, 'handle', 0);
  Ctx()(Jobs.prototype, 'handle', 1);
  const decorators = [decorator, Reflect.metadata('design:paramtypes', [Object, Object])];
  const method = Object.getOwnPropertyDescriptor(Jobs.prototype, 'handle');
  Object.defineProperty(Jobs.prototype, 'handle', Reflect.decorate(decorators, Jobs.prototype, 'handle', method));
  Controller()(Jobs);
  return Jobs;
}
