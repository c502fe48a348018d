import type { Command } from 'commander';
import type { Perform } from './session.js';

export function addRetries(_program: Command, _perform: Perform): void {}
