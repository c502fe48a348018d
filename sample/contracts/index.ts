export * from './orders.js';
export * from './payments.js';
export * from './stock.js';
