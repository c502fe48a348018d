require('reflect-metadata');
const { Catch, Controller, Module } = require('@nestjs/common');
const { APP_FILTER, APP_GUARD, APP_INTERCEPTOR, APP_PIPE, NestFactory } = require('@nestjs/core');
const { Ctx, Payload } = require('@nestjs/microservices');
const { JetStreamHandler, JetStreamModule, jetStreamTransport } = require('nest-jetstream');
const { throwError } = require('rxjs');

/** Returns a controller with one method `(@Payload() order, @Second() second)`, decorated as the TypeScript compiler would. */
function controllerWith(decorator, handle, Second = Ctx) {
  class Orders {}
  Orders.prototype.handle = handle;
  Payload()(Orders.prototype, 'handle', 0);
  Second()(Orders.prototype, 'handle', 1);
  const decorators = [decorator, Reflect.metadata('design:paramtypes', [Object, Object])];
  const descriptor = Object.getOwnPropertyDescriptor(Orders.prototype, 'handle');
  Object.defineProperty(
    Orders.prototype,
    'handle',
    Reflect.decorate(decorators, Orders.prototype, 'handle', descriptor),
  );
  Controller()(Orders);
  return Orders;
}

/** Without `options`, the module has no JetStreamModule. */
function moduleOf(controllers, options) {
  class AppModule {}
  const imports = options ? [JetStreamModule.forRoot({ service: 'bench', ...options })] : [];
  Module({ imports, controllers })(AppModule);
  return AppModule;
}

function moduleWith(options, subject, handlerOptions, handle, Second) {
  return moduleOf([controllerWith(JetStreamHandler(subject, handlerOptions), handle, Second)], options);
}

/** Returns the module with a global guard, pipe, interceptor and filter, which all do nothing. */
function withEnhancers(AppModule) {
  class Filter {
    catch(error) {
      return throwError(() => error);
    }
  }
  Catch()(Filter);
  const providers = [
    { provide: APP_GUARD, useValue: { canActivate: () => true } },
    { provide: APP_PIPE, useValue: { transform: (value) => value } },
    { provide: APP_INTERCEPTOR, useValue: { intercept: (_, next) => next.handle() } },
    { provide: APP_FILTER, useClass: Filter },
  ];
  return { module: AppModule, providers };
}

async function listen(AppModule, transport = jetStreamTransport(), logger = ['error']) {
  const app = await NestFactory.createMicroservice(AppModule, { ...transport, logger });
  await app.listen();
  return app;
}

module.exports = { controllerWith, listen, moduleOf, moduleWith, withEnhancers };
