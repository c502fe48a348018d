import { prefixOf } from '../../broker/address.js';
import type { NewStream, StreamSource } from '../../broker/broker.js';
import type { JetStreamSourceOptions } from '../config/stream-options.js';
import { withoutUndefined } from '../../util/check.js';
import { sourceDeliverSubject } from './names.js';

/** Returns a stream's sources, or its mirror. */
export function sourcesOf<Source>(config: { mirror?: Source; sources?: Source[] }): Source[] {
  return config.mirror ? [config.mirror] : (config.sources ?? []);
}

/** Returns the prefix of the origin's API, or `undefined` if the origin is in this JetStream. */
export function apiOf({ domain, external }: Pick<StreamSource, 'domain' | 'external'>): string | undefined {
  return domain ? prefixOf({ domain }) : external?.api || undefined;
}

/** Returns the origin's subjects that the source copies. */
export function sourceFilters(source: Pick<StreamSource, 'filter_subject' | 'subject_transforms'>): string[] {
  const transformed = (source.subject_transforms ?? []).map(({ src }) => src || '>');
  return transformed.length > 0 ? transformed : [source.filter_subject || '>'];
}

/**
 * Returns the source as the server stores it. If it has a consumer, that consumer holds the filter and the start
 * position.
 */
export function toServerSource(declared: JetStreamSourceOptions, copy: string, copyDomain = ''): StreamSource {
  const { name, consumer, subject_transforms: transforms } = declared;
  const api = apiOf(declared);
  const external = api ? { ...declared.external, api } : undefined;
  if (!consumer) return withoutUndefined({ ...declared, external, domain: undefined }) as StreamSource;
  const identity = [copyDomain, copy, api ?? '', name, consumer.name];
  const subject = consumer.deliver_subject ?? sourceDeliverSubject(identity, external?.deliver);
  return {
    name,
    ...withoutUndefined({ external, subject_transforms: transforms }),
    consumer: { name: consumer.name, deliver_subject: subject },
  };
}

/** Returns a copy of the declaration, with its sources or its mirror as the server stores them. */
export function withServerSources(config: NewStream, domain: string | undefined): NewStream {
  const { name, mirror, sources } = config;
  return {
    ...config,
    ...(mirror && { mirror: toServerSource(mirror, name, domain) }),
    ...(sources && { sources: sources.map((source) => toServerSource(source, name, domain)) }),
  };
}

/** Returns true if the stream copies another, or if one of the declared streams copies it. */
export function takesPartInCopying(stream: NewStream, declared: readonly NewStream[]): boolean {
  const isThis = (source: StreamSource): boolean => source.name === stream.name && !apiOf(source);
  return sourcesOf(stream).length > 0 || declared.some((other) => sourcesOf(other).some(isThis));
}
