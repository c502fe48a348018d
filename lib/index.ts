export type { NatsConnection } from '@nats-io/transport-node';
export { JetStreamAdmin } from './admin/admin.js';
export type { DeadLetter } from './features/dead-letters/dead-letter.js';
export { type HealthOptions, type JetStreamHealth, JetStreamHealthIndicator } from './admin/health.js';
export type { OrderedStatus } from './features/ordering/status.js';
export type { ResetOptions, ResetResult } from './admin/reset.js';
export type { DeadLetterFilter, DeadLetterQuery, DeadLetterSelection } from './admin/selection.js';
export type { DeadLetterGroup, DeadLetterGroupQuery, DeadLetterGroups } from './admin/groups/types.js';
export type { RetryPage, RetryQuery, WaitingRetry } from './admin/retries/types.js';
export type { ServiceSummary } from './admin/services.js';
export type { ConsumerStatus, HandlerDescription, ServiceStatus, StatusOptions } from './admin/status.js';
export type { TracedHandler, TracedMessage, TracePage, TraceQuery, TraceState } from './admin/trace/types.js';
export type { TimerPage, TimerQuery, WaitingTimer } from './admin/timers.js';
export type { AsyncApiDocument } from './asyncapi/document.js';
export type { JetStreamAddress } from './broker/address.js';
export type { InternalStreamOptions } from './core/config/internal-streams.js';
export { BrokerError, type BrokerFailure } from './broker/broker-error.js';
export type { MessageHeaders } from './broker/headers.js';
export type { CircuitBreakerOptions } from './features/circuit-breaker/options.js';
export type { CircuitBreakerStatus } from './features/circuit-breaker/status.js';
export type { GroupOptions } from './features/groups/options.js';
export type { GroupStatus } from './features/groups/status.js';
export type { TimerStatus } from './features/scheduling/status.js';
export type { CronStatus } from './features/cron/status.js';
export type { CronTick } from './features/cron/schedule.js';
export type { CloudEventPayload, CloudEventsOptions } from './features/codecs/cloud-event.js';
export { Codecs } from './features/codecs/codecs.js';
export type { PatternOptions, RequestOptions } from './features/requests/options.js';
export type { Codec, CodecMessage } from './core/delivery/codec.js';
export type { DeadLetterReason, Delivery, DeliveryInterceptor, Outcome, Placement } from './core/delivery/delivery.js';
export {
  JetStreamAdminError,
  type JetStreamAdminErrorCode,
  JetStreamConfigurationError,
  NonRetryableError,
  RetryAfter,
} from './core/errors.js';
export { AckExtensionInterceptor, type AckExtensionOptions } from './core/delivery/ack-extension.js';
export { BackoffInterceptor, type BackoffOptions } from './core/retries/backoff.js';
export type { Backoff, ExponentialBackoff } from './core/retries/backoff-policy.js';
export { DeadLetterInterceptor, type DeadLetterOptions } from './features/dead-letters/interceptor.js';
export { IdempotencyInterceptor, type IdempotencyInterceptorOptions } from './features/idempotency/interceptor.js';
export { JetStreamModule } from './jetstream.module.js';
export type { JetStreamModuleAsyncOptions, JetStreamOptionsFactory } from './nest/async-options.js';
export { type AsyncApiOptions, jetStreamAsyncApi } from './nest/asyncapi.js';
export { JetStreamBatchContext } from './nest/batch-context.js';
export { type JetStreamClientOptions, JetStreamClientProxy } from './nest/client-proxy.js';
export { JetStreamContext } from './nest/context.js';
export { JetStreamCron, type JetStreamCronOptions } from './nest/cron.decorator.js';
export { JetStreamHandler } from './nest/handler.decorator.js';
export type { CheckedParameters, ContractHandlerDecorator, ContractHandlerOptions } from './nest/handler-types.js';
export { jetStreamToken } from './nest/named-connection.js';
export { JetStreamServer, jetStreamTransport } from './nest/server.js';
export type { DeadLetterLimits } from './features/dead-letters/options.js';
export type {
  DurationField,
  JetStreamSourceOptions,
  JetStreamStreamOptions,
  SourceConsumerOptions,
} from './core/config/stream-options.js';
export type { IdempotencyOptions } from './features/idempotency/options.js';
export type { InstanceOrProvider } from './core/config/option-rules.js';
export type { JetStreamErrorInfo, JetStreamFailureInfo, LoggingOptions } from './core/logging/hooks.js';
export type { JetStreamHandlerOptions } from './options/handler-options.js';
export type { JetStreamModuleOptions } from './options/module-options.js';
export type { KeyFunction, OrderedOptions, VersionedOptions } from './features/ordering/options.js';
export type { RetryOptions } from './core/config/route-options.js';
export type { KeyLoad, Load } from './features/ordering/leases/load-meter.js';
export type { OutgoingMessage, PublishInterceptor } from './features/publishing/interceptors.js';
export type { PublishOptions } from './features/publishing/outgoing.js';
export { PublishError, type PublishErrorCode, type PublishResult } from './features/publishing/publish-error.js';
export { JetStreamPublisher, type PublishMessage } from './features/publishing/publisher.js';
export { RequestError } from './features/requests/request-error.js';
export type { Backlog, DatabaseStatus } from './features/sql/database-status.js';
export type { JetStreamStatus } from './core/runtime/engine.js';
export type { JetStreamEvents } from './core/logging/notifier.js';
export type { SourceSelector } from './features/sourcing/pause.js';
export type { SourceStatus } from './features/sourcing/status.js';
export type { IdempotencyClaim, IdempotencyStore } from './features/idempotency/store.js';
export type { Duration } from './util/duration.js';
export type { StoredError } from './util/error-text.js';
