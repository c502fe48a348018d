import { SERVICE_ERROR, SERVICE_ERROR_CODE } from '../features/requests/wire.js';
import type { CodecFormat } from '../features/codecs/format.js';
import type { EmbeddedSchema } from './embedded-schema.js';

/** How a payload is put into a message: by a codec, or in the envelope of Nest's `send`. */
export type Format = CodecFormat | 'nestRequest';

type Message = Record<string, unknown>;

const JSON_TYPE = 'application/json';
const STRING = { type: 'string' };
const REQUEST_ID = { type: ['string', 'number'] };
const BY_REQUEST_ID = { location: '$message.payload#/id' };

const EVENT_HEADERS = {
  type: 'object',
  properties: {
    'ce-specversion': { ...STRING, const: '1.0' },
    'ce-id': STRING,
    'ce-source': STRING,
    'ce-type': STRING,
  },
  required: ['ce-specversion', 'ce-id', 'ce-source', 'ce-type'],
};

/** The fields of a message that depend on its format. They describe the bytes on the wire. */
export const MESSAGE_FIELDS: Record<Format, (schema: EmbeddedSchema | undefined) => Message> = {
  json: (schema) => ({ contentType: JSON_TYPE, payload: schema?.ref }),
  text: (schema) => ({ contentType: 'text/plain', payload: schema?.ref ?? STRING }),
  bytes: (schema) => ({
    contentType: 'application/octet-stream',
    payload: schema?.ref ?? { ...STRING, format: 'binary' },
  }),
  custom: (schema) => ({ payload: schema?.ref }),
  cloudEventsStructured: (schema) => ({ contentType: 'application/cloudevents+json', payload: schema?.ref }),
  // A contract describes the whole event, but in binary mode the body is only its data.
  cloudEventsBinary: (schema) => ({ contentType: JSON_TYPE, headers: EVENT_HEADERS, payload: schema?.dataRef }),
  nestEnvelope: (schema) => ({
    contentType: JSON_TYPE,
    payload: {
      type: 'object',
      properties: { pattern: { ...STRING, description: 'The subject.' }, data: schema?.ref ?? {} },
      required: ['pattern'],
    },
  }),
  nestRequest: (schema) => ({
    summary: "The request in the envelope that Nest's clients send.",
    contentType: JSON_TYPE,
    correlationId: BY_REQUEST_ID,
    payload: {
      type: 'object',
      properties: {
        pattern: { description: 'The subject, or the pattern that Nest turns into it.' },
        data: schema?.ref ?? {},
        id: REQUEST_ID,
      },
      required: ['pattern', 'id'],
      additionalProperties: false,
    },
  }),
};

/** The replies to any request. No contract describes a method's result. */
export const REPLIES: Record<string, Message> = {
  plain: {
    title: 'Reply',
    summary: "The reply to a request without an envelope: the method's last value, or an error.",
    contentType: JSON_TYPE,
    headers: {
      type: 'object',
      properties: {
        [SERVICE_ERROR]: { ...STRING, description: "The error's message, if the request failed." },
        [SERVICE_ERROR_CODE]: { ...STRING, description: "The error's code, such as 400 or 500." },
      },
    },
  },
  nestEnvelope: {
    title: "Reply in Nest's envelope",
    summary: "One of the replies to a request in Nest's envelope.",
    contentType: JSON_TYPE,
    correlationId: BY_REQUEST_ID,
    payload: {
      type: 'object',
      properties: {
        id: REQUEST_ID,
        response: { description: 'A value that the method returned or emitted.' },
        err: { description: 'The error, if the request failed.' },
        isDisposed: { type: 'boolean', description: 'True in the last reply.' },
      },
      required: ['id'],
    },
  },
};
