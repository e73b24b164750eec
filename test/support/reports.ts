import { fetchJson } from '../../deploy/local/clients.ts';

export const SECRET = 'a secret for tests, of 32 characters or more';

/** A tenant's client. Tickets come from the API's address, and queries go to the gateway's. */
export async function createTenantClient(api: string, scope: object, gateway = api) {
  const { ticket } = await fetchJson(`${api}/v1/tickets`, scope);
  const headers = { Authorization: `Bearer ${ticket}`, 'Content-Type': 'application/json' };
  const send = (query, more = {}) =>
    fetch(`${gateway}/v1/query`, { method: 'POST', headers, body: JSON.stringify({ query, ...more }) });
  const ask = async (query, more?) => {
    const response = await send(query, more);
    return { status: response.status, ...(await response.json()) };
  };
  const sendSql = (body) =>
    fetch(`${gateway}/druid/v2/sql`, {
      method: 'POST',
      headers: { ...headers, Authorization: `Basic ${btoa(`anyone:${ticket}`)}` },
      body: JSON.stringify(body),
    });
  /** As `ask`, through Druid's protocol. */
  const askSql = async (query, more?) => {
    const response = await sendSql({ query, resultFormat: 'array', ...more });
    const body = await response.json();
    return { status: response.status, ...(response.ok ? { rows: body } : { error: body.errorMessage }) };
  };
  return { headers, send, ask, sendSql, askSql };
}
