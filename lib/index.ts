export { JetStreamAdmin } from './admin/admin.js';
export type { DeadLetter } from './admin/dead-letter.js';
export { type JetStreamHealth, JetStreamHealthIndicator } from './admin/health.js';
export type { DeadLetterQuery } from './admin/selection.js';
export type { ServiceStatus } from './admin/status.js';
export type { MessageHeaders } from './broker/headers.js';
export type { CloudEventPayload, CloudEventsOptions } from './codecs/cloud-event.js';
export { Codecs } from './codecs/codecs.js';
export type { Codec, CodecMessage } from './delivery/codec.js';
export type { DeadLetterReason, Delivery, DeliveryInterceptor, Outcome } from './delivery/delivery.js';
export { NonRetryableError, RetryAfter } from './errors.js';
export { AckExtensionInterceptor } from './interceptors/ack-extension.js';
export { BackoffInterceptor } from './interceptors/backoff.js';
export type { Backoff } from './interceptors/backoff-policy.js';
export { DeadLetterInterceptor } from './interceptors/dead-letter.js';
export { IdempotencyInterceptor } from './interceptors/idempotency.js';
export { JetStreamModule } from './jetstream.module.js';
export type { JetStreamModuleAsyncOptions, JetStreamOptionsFactory } from './nest/async-options.js';
export { JetStreamBatchContext } from './nest/batch-context.js';
export { type JetStreamClientOptions, JetStreamClientProxy } from './nest/client-proxy.js';
export { JetStreamContext } from './nest/context.js';
export { JetStreamHandler } from './nest/handler.decorator.js';
export { jetStreamToken } from './nest/named-connection.js';
export { JetStreamServer, jetStreamTransport } from './nest/server.js';
export type {
  JetStreamErrorInfo,
  JetStreamHandlerOptions,
  JetStreamModuleOptions,
  JetStreamSourceOptions,
  JetStreamStreamOptions,
} from './options.js';
export type { PublishOptions } from './publishing/outgoing.js';
export { PublishError, type PublishResult } from './publishing/publish-error.js';
export { JetStreamPublisher, type PublishMessage } from './publishing/publisher.js';
export { RequestError } from './requests/request-error.js';
export type { JetStreamStatus } from './runtime/engine.js';
export type { JetStreamEvents } from './runtime/notifier.js';
export type { IdempotencyClaim, IdempotencyStore } from './storage/idempotency-store.js';
export type { Duration } from './util/duration.js';
