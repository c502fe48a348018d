module.exports = require('@nestjs-plugins/nestjs-nats-jetstream-transport');
