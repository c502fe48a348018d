import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import {
  type ArgumentsHost,
  type CanActivate,
  Catch,
  Controller,
  type ExceptionFilter,
  Get,
  Inject,
  Post,
  SetMetadata,
  type Type,
  UseFilters,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { isObject } from '../../util/check.js';
import { Dashboard } from '../dashboard.js';
import { sendPage, sendText } from '../responses.js';

/** The members of Express's and Fastify's requests that are read. Both take `host` from a proxy only if it is trusted. */
type PlatformRequest = ({ raw: IncomingMessage } | IncomingMessage) & {
  params: { dashboardRoute?: string; '*'?: string };
  host?: string;
  user?: unknown;
};

interface FastifyReply {
  raw: ServerResponse;
  sent: boolean;
  hijack(): void;
  getHeaders(): OutgoingHttpHeaders;
}

/**
 * Takes a request that every guard has accepted out of Nest's pipeline. A method would run inside the application's
 * interceptors, which can answer from a cache, time out, or set a header after the response has been sent.
 */
class Admitted extends Error {}

const lastGuard: CanActivate = {
  canActivate() {
    throw new Admitted();
  },
};

/** A controller's own filter comes before the global ones, so those never see `Admitted`. */
@Catch(Admitted)
class DashboardResponder implements ExceptionFilter {
  constructor(@Inject(Dashboard) private readonly dashboard: Dashboard) {}

  catch(_: Admitted, host: ArgumentsHost): void {
    const given = host.switchToHttp().getRequest<PlatformRequest>();
    const reply = host.switchToHttp().getResponse<ServerResponse | FastifyReply>();
    const isFastify = 'hijack' in reply;
    // A guard that has answered by itself, such as with a redirect, has refused the request even if it returned true.
    if (isFastify ? reply.sent || reply.raw.headersSent : reply.headersSent) return;
    const request = isFastify && 'raw' in given ? given.raw : (given as IncomingMessage);
    const response = isFastify ? takeOver(reply) : reply;
    const { dashboardRoute: route, '*': rest } = given.params;
    if (route !== undefined) {
      this.dashboard.serve({ route, request, response, user: idOf(given.user), forwardedHost: given.host });
    } else if (rest) sendText(response, 404, 'Not found.');
    else sendPage(response);
  }
}

/** Each registration has its own class, because the path and the guards are the class's metadata. */
export function dashboardController(path: string, guards: readonly (Type<CanActivate> | CanActivate)[]): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards, lastGuard)
  @UseFilters(DashboardResponder)
  @SetMetadata('swagger/apiExcludeController', [true])
  class JetStreamDashboardController {
    @Get()
    page(): void {}

    @Get('api/:dashboardRoute')
    read(): void {}

    @Post('api/:dashboardRoute')
    change(): void {}
  }
  return JetStreamDashboardController;
}

/**
 * Makes the page's route match with a trailing slash too. Express does that by itself, and Fastify only with a wildcard,
 * which Express would warn about.
 */
export function fitToPlatform(controller: Type, platform: string): void {
  const prototype = controller.prototype as object;
  Get(platform === 'fastify' ? ['', '*'] : '')(prototype, 'page', Object.getOwnPropertyDescriptor(prototype, 'page')!);
}

/** Keeps the headers that hooks and guards have set, such as a renewed session cookie. */
function takeOver(reply: FastifyReply): ServerResponse {
  reply.hijack();
  for (const [name, value] of Object.entries(reply.getHeaders())) {
    if (value !== undefined) reply.raw.setHeader(name, value);
  }
  return reply.raw;
}

/** Reads only the id, because the rest of a user can hold credentials. */
function idOf(user: unknown): string | undefined {
  const id = isObject(user) ? (user.id ?? user.sub ?? user.userId) : undefined;
  return typeof id === 'string' || typeof id === 'number' ? String(id) : undefined;
}
