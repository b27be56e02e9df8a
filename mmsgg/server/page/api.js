// Calls to the server.

/**
 * @typedef {object} ModelInfo
 * @property {string} name
 * @property {string[]} classes
 * @property {string[]} predicates
 * @property {boolean} open_vocabulary
 * @property {string | null} [folder]
 */

export class Refusal extends Error {
  /** @param {string} cause @param {number} status 0 if the server did not answer. */
  constructor(cause, status) {
    super(cause);
    this.status = status;
  }
}

/**
 * @typedef {object} Call
 * @property {string} [method]
 * @property {Record<string, string>} [query]
 * @property {Blob | FormData} [body]
 * @property {unknown} [json]
 */

/** @param {string} path @param {Call} call */
export async function send(path, { method, query, body, json } = {}) {
  const content = json ? new Blob([JSON.stringify(json)], { type: "application/json" }) : body;
  const address = query ? `${path}?${new URLSearchParams(query)}` : path;
  const options = { method: method ?? (content ? "POST" : "GET"), body: content };
  const response = await fetch(address, options).catch(() => {
    throw new Refusal("The server does not answer.", 0);
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Refusal(detail, response.status);
}

/** @param {string} path @param {Call} [call] @returns {Promise<any>} */
export const ask = async (path, call) => (await send(path, call)).json();

/** The address of a folder's image. @param {string} name @param {number} [side] */
export function pixels(name, side) {
  return `v1/folder/pixels?${new URLSearchParams(side ? { name, side: `${side}` } : { name })}`;
}

/**
 * Runs `job` when asked, but never twice at once: what is asked meanwhile becomes one more run.
 * @param {() => Promise<void>} job
 */
export function coalesced(job) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await job();
      }
    } finally {
      running = false;
    }
  };
}
