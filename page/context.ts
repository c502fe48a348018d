import { type ComponentChildren, createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { Session } from '../lib/dashboard/protocol.js';
import type { History, Status } from './data/history.js';

export interface Dashboard extends Session {
  /** How far the server's clock is ahead of the browser's, in milliseconds. */
  clockOffset: number;
  /** Opens a dialog, or closes it. It belongs to the page, so it outlives the row that opened it. */
  show: (dialog: ComponentChildren) => void;
  /** Tells the result of an action. */
  notify: (text: string, isFailure?: boolean) => void;
}

/** What the views of a service get. */
export interface ServiceView {
  service: string;
  status: Status;
  /** When the status was read, in milliseconds. */
  now: number;
  history: History;
}

export const DashboardContext = createContext<Dashboard | undefined>(undefined);

export function useDashboard(): Dashboard {
  return useContext(DashboardContext)!;
}
