export type { NatsConnection } from '@nats-io/transport-node';
export { JetStreamAdmin } from './admin/admin.js';
export type { DeadLetter } from './admin/dead-letter.js';
export { type HealthOptions, type JetStreamHealth, JetStreamHealthIndicator } from './admin/health.js';
export type { OrderedStatus } from './admin/ordered-status.js';
export type { ResetOptions, ResetResult } from './admin/reset.js';
export type { DeadLetterFilter, DeadLetterQuery, DeadLetterSelection } from './admin/selection.js';
export type { ConsumerStatus, ServiceStatus, StatusOptions } from './admin/status.js';
export { BrokerError, type BrokerFailure } from './broker/broker-error.js';
export type { MessageHeaders } from './broker/headers.js';
export type { CloudEventPayload, CloudEventsOptions } from './codecs/cloud-event.js';
export { Codecs } from './codecs/codecs.js';
export type { PatternOptions, RequestOptions } from './config/pattern-options.js';
export type { Codec, CodecMessage } from './delivery/codec.js';
export type { DeadLetterReason, Delivery, DeliveryInterceptor, Outcome, Placement } from './delivery/delivery.js';
export {
  JetStreamAdminError,
  type JetStreamAdminErrorCode,
  JetStreamConfigurationError,
  NonRetryableError,
  RetryAfter,
} from './errors.js';
export { AckExtensionInterceptor, type AckExtensionOptions } from './interceptors/ack-extension.js';
export { BackoffInterceptor, type BackoffOptions } from './interceptors/backoff.js';
export type { Backoff, ExponentialBackoff } from './interceptors/backoff-policy.js';
export { DeadLetterInterceptor, type DeadLetterOptions } from './interceptors/dead-letter.js';
export { IdempotencyInterceptor, type IdempotencyInterceptorOptions } from './interceptors/idempotency.js';
export { JetStreamModule } from './jetstream.module.js';
export type { JetStreamModuleAsyncOptions, JetStreamOptionsFactory } from './nest/async-options.js';
export { JetStreamBatchContext } from './nest/batch-context.js';
export { type JetStreamClientOptions, JetStreamClientProxy } from './nest/client-proxy.js';
export { JetStreamContext } from './nest/context.js';
export { JetStreamHandler } from './nest/handler.decorator.js';
export { jetStreamToken } from './nest/named-connection.js';
export { JetStreamServer, jetStreamTransport } from './nest/server.js';
export type {
  DeadLetterLimits,
  DurationField,
  IdempotencyOptions,
  InstanceOrProvider,
  JetStreamErrorInfo,
  JetStreamFailureInfo,
  JetStreamHandlerOptions,
  JetStreamModuleOptions,
  JetStreamSourceOptions,
  JetStreamStreamOptions,
  KeyFunction,
  LoggingOptions,
  OrderedOptions,
  RetryOptions,
  SourceConsumerOptions,
  VersionedOptions,
} from './options.js';
export type { KeyLoad, Load } from './ordering/load-meter.js';
export type { PublishOptions } from './publishing/outgoing.js';
export { PublishError, type PublishErrorCode, type PublishResult } from './publishing/publish-error.js';
export { JetStreamPublisher, type PublishMessage } from './publishing/publisher.js';
export { RequestError } from './requests/request-error.js';
export type { Backlog, DatabaseStatus } from './runtime/database.js';
export type { JetStreamStatus } from './runtime/engine.js';
export type { JetStreamEvents } from './runtime/notifier.js';
export type { SourceSelector } from './sourcing/pause.js';
export type { SourceStatus } from './sourcing/status.js';
export type { IdempotencyClaim, IdempotencyStore } from './storage/idempotency-store.js';
export type { Duration } from './util/duration.js';
export type { StoredError } from './util/error-text.js';
