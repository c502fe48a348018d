import type { NewStream, StreamSource } from '../../broker/broker.js';
import type { JetStreamSourceOptions } from '../config/stream-options.js';
import { withoutUndefined } from '../../util/check.js';
import { sourceDeliverSubject } from './names.js';

/** A stream's sources, or its mirror. */
export function sourcesOf<Source>(config: { mirror?: Source; sources?: Source[] }): Source[] {
  return config.mirror ? [config.mirror] : (config.sources ?? []);
}

/** The prefix of the origin's API, unless that is this JetStream's own. */
export function apiOf({ domain, external }: Pick<StreamSource, 'domain' | 'external'>): string | undefined {
  return domain ? `$JS.${domain}.API` : external?.api || undefined;
}

/** The origin's subjects that it copies. */
export function sourceFilters(source: Pick<StreamSource, 'filter_subject' | 'subject_transforms'>): string[] {
  const transformed = (source.subject_transforms ?? []).map(({ src }) => src || '>');
  return transformed.length > 0 ? transformed : [source.filter_subject || '>'];
}

/** The source as the server stores it. With a consumer, the filter and the start position are that one's. */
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

/** A copy of the declaration, with its sources or its mirror as the server stores them. */
export function withServerSources(config: NewStream, domain: string | undefined): NewStream {
  const { name, mirror, sources } = config;
  return {
    ...config,
    ...(mirror && { mirror: toServerSource(mirror, name, domain) }),
    ...(sources && { sources: sources.map((source) => toServerSource(source, name, domain)) }),
  };
}
