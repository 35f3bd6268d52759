// What every part of the page uses: the API, formats, and asking before a change.
//
// The files of this folder are served as one script. Text from the store only ever goes into
// `textContent`, so that it stays text.

const STATES = ["waiting", "due", "leased", "done", "dead"];
// Not `location.href`, which may hold a login that `fetch` would refuse.
const API = `${location.origin}${location.pathname.replace(/\/+$/, "")}/api/`;
const READ_LIMIT_MS = 10_000;
const NOTICE_MS = 8_000;

const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A cell, with the name that it shows on a phone. */
function cell(className, label, ...children) {
  const made = element("td", { className }, ...children);
  if (label) made.dataset.label = label;
  return made;
}

/** Leaves an unchanged node alone, which keeps a selection and spares a screen reader. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** `kind` is the API's, or "lost" if no answer came from it. */
class Failure extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** A version can be too large for a JavaScript number, so it is kept as it was written. */
const keepVersion = (name, value, context) => (name === "version" && typeof value === "number" ? context?.source ?? value : value);

async function request(path, options) {
  let response, text;
  try {
    response = await fetch(API + path, options);
    text = await response.text();
  } catch {
    throw new Failure("lost", "the server does not answer");
  }
  if (!response.headers.get("content-type")?.startsWith("application/json")) {
    throw new Failure("lost", `something other than duewheel answered, with status ${response.status}: reload if your login has expired`);
  }
  const answer = JSON.parse(text, keepVersion);
  if (!response.ok) throw new Failure(answer.error?.kind ?? "lost", answer.error?.message ?? `status ${response.status}`);
  return answer;
}

function get(call, query = {}) {
  return request(`${call}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(READ_LIMIT_MS) });
}

async function post(call, body) {
  try {
    return await request(call, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  } catch (failure) {
    if (["lost", "unavailable"].includes(failure.kind)) failure.message += ". The change may have been made: look before you repeat it";
    throw failure;
  }
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
const formatCount = new Intl.NumberFormat("en").format;
const formatTasks = (count, state = "") => `${formatCount(count)} ${state && `${state} `}${count === 1 ? "task" : "tasks"}`;
/** In the reader's own time zone. Swedish happens to write dates as ISO 8601 does. */
const formatTime = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" }).format;

function formatLength(ms) {
  const [seconds, minutes, hours, days] = [1e3, 6e4, 36e5, 864e5].map((unit) => Math.floor(ms / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  if (minutes) return `${minutes}m ${seconds % 60}s`;
  return ms === 0 || seconds ? `${seconds}s` : `${ms}ms`;
}

/** PostgreSQL estimates a count above 10,000. */
function countIn(stats, state) {
  return (stats.estimated && stats.counts[state] > 10_000 ? "≈" : "") + formatCount(stats.counts[state]);
}

/** A word for how a queue is, and its class. */
function condition(stats) {
  if (stats.error) return ["unreadable", "bad"];
  if (stats.copying) return ["copying", "warn"];
  return stats.paused ? ["paused", "warn"] : ["active", "good"];
}

let noticeTimer;
function notify(text, isBad = false) {
  $("notice").textContent = text;
  $("notice").className = isBad ? "bad" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setText($("notice"), ""), NOTICE_MS);
}

function confirmed(question, verb) {
  const dialog = $("confirm");
  $("question").textContent = question;
  $("confirm-yes").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

/** Not `disabled`, which would take the keyboard's focus away. */
function setEnabled(button, isEnabled) {
  button.ariaDisabled = String(!isEnabled);
}

/** Runs `action` for a click or a submit, one at a time, and reports its failure. */
function onUse(control, action, report = notify) {
  control.addEventListener(control.tagName === "FORM" ? "submit" : "click", async (event) => {
    event.preventDefault();
    if (control.ariaDisabled === "true" || control.ariaBusy === "true") return;
    control.ariaBusy = "true";
    try {
      await action();
    } catch (failure) {
      report(sentence(failure.message), true);
    }
    control.ariaBusy = "false";
  });
}

/** The page's place, which its address holds after the `#`. */
function place() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const state = fields.get("state");
  return { queue: fields.get("queue"), state: [...STATES, "schedules"].includes(state) ? state : null };
}

const linkTo = (fields) => `#${new URLSearchParams(fields)}`;

