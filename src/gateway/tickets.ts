import { errors, jwtVerify, SignJWT } from 'jose';
import { z } from 'zod';
import { UnauthorizedError } from '../http/base.ts';
import type { Clock } from '../model/clock.ts';
import { ForbiddenError, InputError } from '../model/errors.ts';
import { formatDuration, formatTime, MINUTE, SECOND } from '../model/time.ts';
import { unique } from '../model/util.ts';
import type { ReportsConfig } from '../spec/config-schema.ts';
import { positiveDuration } from '../spec/values.ts';

const AUDIENCE = 'sluice-reports';
const DEFAULT_TTL_MS = 15 * MINUTE;
/** Proxies refuse longer headers. */
const MAX_TICKET_LENGTH = 8000;

const idText = z
  .string()
  .min(1, 'must not be empty')
  .max(200)
  .refine((text) => !/[\0\p{Cs}]/u.test(text), 'must be valid Unicode, without NUL');
const id = z.union([idText, z.int().transform(String)]);
const groupIds = z.array(id).max(500);
export const requestedGroups = groupIds.nullish().describe("Some of the ticket's groups. By default, all.");

export const ticketRequest = z.strictObject({
  tenant: id,
  groups: groupIds.min(1, 'must not be empty. Leave it out to allow the whole tenant').optional(),
  ttl: z
    .union([
      positiveDuration,
      z
        .int()
        .min(1)
        .transform((seconds) => seconds * SECOND),
    ])
    .optional()
    .describe('A duration such as 15m, or seconds.'),
});

/** What a ticket allows. Without `groups` that is the whole tenant, and without `tables` all that have opted in. */
const scopeSchema = z.object({
  tenant: id,
  groups: groupIds.min(1).optional(),
  tables: z.array(z.string()).optional(),
});
export type Scope = z.output<typeof scopeSchema>;

export class Tickets {
  private readonly keys: Uint8Array[];
  private readonly config: Pick<ReportsConfig, 'secret' | 'maxTtl'>;
  private readonly clock: Pick<Clock, 'now'>;

  constructor(config: Pick<ReportsConfig, 'secret' | 'maxTtl'>, clock: Pick<Clock, 'now'>) {
    this.config = config;
    this.clock = clock;
    this.keys = config.secret.map((secret) => Buffer.from(secret));
  }

  async issue(
    scope: Scope,
    ttl = Math.min(DEFAULT_TTL_MS, this.config.maxTtl),
  ): Promise<{ ticket: string; expiresAt: string }> {
    if (ttl > this.config.maxTtl)
      throw new InputError(`ttl: is at most ${formatDuration(this.config.maxTtl)} (reports.maxTtl)`);
    const expires = Math.ceil((this.clock.now() + ttl) / SECOND);
    const ticket = await new SignJWT(scope)
      .setProtectedHeader({ alg: 'HS256' })
      .setAudience(AUDIENCE)
      .setExpirationTime(expires)
      .sign(this.keys[0] as Uint8Array);
    if (ticket.length > MAX_TICKET_LENGTH)
      throw new InputError(`groups: would make the ticket longer than ${MAX_TICKET_LENGTH} characters`);
    return { ticket, expiresAt: formatTime(expires * SECOND) };
  }

  async verify(ticket: string): Promise<Scope> {
    const rules = {
      algorithms: ['HS256'],
      audience: AUDIENCE,
      requiredClaims: ['exp'],
      currentDate: new Date(this.clock.now()),
    };
    for (const key of this.keys) {
      try {
        return scopeSchema.parse((await jwtVerify(ticket, key, rules)).payload);
      } catch (error) {
        if (error instanceof errors.JWTExpired) throw new UnauthorizedError('The ticket has expired.');
      }
    }
    throw new UnauthorizedError('Send a valid ticket or API key, as a bearer token or as the password.');
  }
}

/** A request without groups gets all that its ticket allows. */
export function narrowScope(scope: Scope, groups: string[]): Scope {
  const foreign = groups.find((group) => scope.groups && !scope.groups.includes(group));
  if (foreign !== undefined) throw new ForbiddenError(`The ticket does not allow the group ${foreign}.`);
  return groups.length > 0 ? { ...scope, groups: unique(groups) } : scope;
}
