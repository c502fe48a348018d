require('reflect-metadata');
const { Controller, Module } = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const { Ctx, Payload } = require('@nestjs/microservices');
const { JetStreamHandler, JetStreamModule, jetStreamTransport } = require('nest-jetstream');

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

async function listen(AppModule, transport = jetStreamTransport(), logger = ['error']) {
  const app = await NestFactory.createMicroservice(AppModule, { ...transport, logger });
  await app.listen();
  return app;
}

module.exports = { controllerWith, listen, moduleOf, moduleWith };
