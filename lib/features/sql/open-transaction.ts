import { MessageState } from '../../core/delivery/message-state.js';

/** The transaction in which a message's handler is running. `@Tx()` injects it. */
export const OPEN_TRANSACTION = new MessageState<unknown>('transaction');
