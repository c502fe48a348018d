// This entry point loads neither Nest nor NATS, so that any service can share a library of contracts.
export {
  type ContextOf,
  defineMessage,
  type InputOf,
  type MessageContract,
  type MessageDefinition,
  type MessageSubject,
  type ParamsOf,
  type PayloadOf,
} from '../features/contracts/contract.js';
export { type MessageSchema, type StandardSchema, typeOnly } from '../features/contracts/schema.js';
