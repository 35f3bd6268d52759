// @ts-check
// Calls to the admin's API. Each has a time limit, and fails with a `Failure`.

// Not `location.href`, which may hold a login that `fetch` would refuse.
const API = `${location.origin}${location.pathname.replace(/\/+$/, "")}/api/`;
const READ_LIMIT_MS = 10_000;
const CHANGE_LIMIT_MS = 15_000;

class Failure extends Error {
  /** @param {string} kind The API's, or "lost" if no answer came from it. @param {string} message */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }

  /** @param {unknown} thrown */
  static of(thrown) {
    return thrown instanceof Failure ? thrown : new Failure("other", String(thrown));
  }
}

/**
 * A version can be too large for a JavaScript number, so it is kept as it was written.
 * @param {string} name @param {unknown} value @param {{source?: string}} [context]
 */
const keepVersion = (name, value, context) => (name === "version" && typeof value === "number" ? (context?.source ?? value) : value);

/** @param {string} path @param {RequestInit} options @param {number} limitMs */
async function request(path, options, limitMs) {
  const limit = AbortSignal.timeout(limitMs);
  const signal = options.signal ? AbortSignal.any([options.signal, limit]) : limit;
  let response, text;
  try {
    response = await fetch(API + path, { ...options, signal });
    text = await response.text();
  } catch {
    throw new Failure("lost", limit.aborted ? `the server did not answer in ${limitMs / 1000} seconds` : "the server does not answer");
  }
  let answer;
  try {
    answer = JSON.parse(text, keepVersion);
  } catch {
    // Reported below, as a proxy's own JSON is.
  }
  if (response.ok && answer) return answer;
  if (answer?.error?.kind) throw new Failure(answer.error.kind, answer.error.message);
  const advice = response.status < 500 ? ". Reload if your login has expired" : "";
  throw new Failure("lost", `something other than duewheel answered, with status ${response.status}${advice}`);
}

/**
 * @template {keyof Reads} Call
 * @param {Call} call
 * @param {Record<string, string | number | boolean | undefined>} query
 * @param {AbortSignal} signal
 * @returns {Promise<Reads[Call]>}
 */
function get(call, query, signal) {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  // Without `no-store`, a browser makes a request wait behind an identical one that hangs.
  return request(`${call}?${new URLSearchParams(given)}`, { signal, cache: "no-store" }, READ_LIMIT_MS);
}

/** A shared answer from before this time, on the store's clock, may lack this tab's last change. */
let sharedIsGoodFrom = 0;

/**
 * Takes the answer that all tabs share, unless it would seem to undo a change.
 * @template {"stats" | "workers" | "backlogs"} Call
 * @param {Call} call @param {string | undefined} queue @param {AbortSignal} signal @param {Feed} feed
 */
async function getShared(call, queue, signal, feed) {
  const shown = /** @type {Reads[Call] | undefined} */ (feed.shared?.answer);
  let answer = sharedIsGoodFrom < Infinity ? await get(call, { queue, cached: true }, signal) : undefined;
  // Each instance behind a load balancer keeps an answer of its own.
  if (answer && shown && answer.now_ms < shown.now_ms) answer = shown;
  if (!answer || answer.now_ms < sharedIsGoodFrom) {
    answer = await get(call, { queue }, signal);
    sharedIsGoodFrom = Math.min(sharedIsGoodFrom, answer.now_ms);
  }
  if (answer.now_ms !== shown?.now_ms) feed.shared = { answer, cameAt: Date.now() };
  return answer;
}

/** @param {string} call @param {object} body */
async function post(call, body) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  try {
    return await request(call, options, CHANGE_LIMIT_MS);
  } catch (thrown) {
    const failure = Failure.of(thrown);
    if (["lost", "unavailable"].includes(failure.kind)) failure.message += ". The change may have been made, so look before you repeat it";
    throw failure;
  } finally {
    sharedIsGoodFrom = Infinity;
  }
}
