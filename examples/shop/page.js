const POLL_MS = 300;
const POLL_TIMEOUT_MS = 3000;
const ACTION_TIMEOUT_MS = 8000;
const LATE_MS = 1500;
const REPEAT_MS = 1000;
const MESSAGE_MS = 8000;
const DOUBLE_CLICK_MS = 500;
const LONGEST_SECONDS = 10 * 365 * 24 * 60 * 60;
// Bounds the table while rows are being held in place, and so cannot be removed.
const MOST_ROWS = 500;

const find = (selector, within = document) => within.querySelector(selector);
const form = find("#place");
const fields = form.elements;
const quote = (id) => `“${id.slice(0, 128)}”`;
const pathOf = (id) => `/orders/${encodeURIComponent(id)}`;
// Each order's row and deadline, by id.
const shown = new Map();
// The id last placed, paid, extended or found here. It stays on the page however old it is.
let followed = null;
// The order that a form has just asked to see. Only the user's own request may move rows under them.
let requested = null;
// The id that Find has highlighted.
let found = null;
// The changes that have had no answer yet.
const doubts = new Set();

// Never innerHTML, since an id is anyone's text. A screen reader would repeat text that is rewritten.
function write(selector, text, within) {
  const element = find(selector, within);
  if (element.textContent !== String(text)) element.textContent = text;
}

// Requests and messages

let messageTimer;
function say(message) {
  write("#problem", message);
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => write("#problem", ""), MESSAGE_MS);
}

async function request(path, timeoutMs, options) {
  const silence = () => { throw new Error("the shop did not answer"); };
  const signal = AbortSignal.timeout(timeoutMs);
  const reply = await fetch(path, { signal, cache: "no-store", ...options }).catch(silence);
  const text = await reply.text().catch(silence);
  if (reply.ok) return JSON.parse(text);
  // The shop's refusals are plain text. Anything else is a proxy's error page.
  const isOurs = text && reply.headers.get("content-type")?.startsWith("text/plain");
  const error = new Error(isOurs ? text : `the server answered ${reply.status}`);
  throw Object.assign(error, { status: reply.status, isRefusal: isOurs && reply.status < 500 });
}

// A request with no answer may still have taken effect. So it is repeated, under one key that makes
// that safe, until the shop answers or `isSeen` finds the effect in the table.
async function change(question, path, body, isSeen = () => false) {
  const headers = { "content-type": "application/json", "idempotency-key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const doubt = { question, isSeen, cause: null };
  doubts.add(doubt);
  setTimeout(() => { doubt.cause ??= "the shop has not answered"; }, LATE_MS);
  try {
    do {
      try {
        return await request(path, ACTION_TIMEOUT_MS, { method: "POST", headers, body: JSON.stringify(body) });
      } catch (error) {
        if (error.isRefusal) throw error;
        doubt.cause = error.message;
      }
      await new Promise((resolve) => setTimeout(resolve, REPEAT_MS));
    } while (!isSeen());
  } finally {
    doubts.delete(doubt);
  }
}

function showDoubts() {
  const open = [...doubts].filter(({ cause, isSeen }) => cause && !isSeen());
  const lines = open.map(({ question, cause }) => `It is not yet known whether ${question}: ${cause}. Still trying.`);
  write("#doubts", [...new Set(lines)].join("\n"));
}

// Does something to an order, and returns whether that worked.
async function act(verb, id, action) {
  say("");
  found = null;
  try {
    await action();
    followed = id;
    return true;
  } catch (error) {
    say(`Could not ${verb} ${id ? quote(id) : "the order"}: ${error.message}.`);
    return false;
  }
}

// The table

// Ignores the second half of a double click or tap, and any click before the last one has its answer.
function onSingleClick(button, action) {
  let ignoreUntil = 0;
  button.onclick = async (event) => {
    const now = performance.now();
    if (event.detail > 1 || now < ignoreUntil) return;
    ignoreUntil = Infinity;
    await action();
    ignoreUntil = now + DOUBLE_CLICK_MS;
  };
}

function addRow(id) {
  const row = find("template").content.firstElementChild.cloneNode(true);
  const [pay, extend] = row.querySelectorAll("button");
  write(".id", id, row);
  pay.ariaLabel = `Pay ${id}`;
  onSingleClick(pay, () => act("pay", id, () => change(`${quote(id)} was paid`, `${pathOf(id)}/pay`, {}, () => row.className === "paid")));
  extend.ariaLabel = `Extend 10 s for ${id}`;
  onSingleClick(extend, () => act("extend", id, () => change(`${quote(id)} was extended`, `${pathOf(id)}/extend`, { by_ms: 10_000 })));
  find("tbody").append(row);
  shown.set(id, { row, deadline: -Infinity });
}

function updateRow(order) {
  const entry = shown.get(order.id);
  entry.row.className = order.status;
  write(".quantity", order.quantity, entry.row);
  write(".coupon", order.coupon ?? "", entry.row);
  write(".status", order.status, entry.row);
  entry.remainingMs = order.remaining_ms;
  // Replies take varying time, and following each would make the countdown stutter.
  const deadline = performance.now() + (order.remaining_ms ?? Infinity);
  if (deadline < entry.deadline || deadline > entry.deadline + 500) entry.deadline = deadline;
}

function arrangeRows(ids) {
  const wanted = new Set(ids);
  for (const [id, { row }] of shown) {
    if (wanted.has(id)) continue;
    row.remove();
    shown.delete(id);
  }
  const body = find("tbody");
  ids.forEach((id, index) => {
    const [row, there] = [shown.get(id).row, body.children[index]];
    if (row !== there) body.insertBefore(row, there);
  });
}

// While the user may be aiming at a button, new rows go to the end and no row moves. A finger gives no
// warning, so on a touch screen that is always.
function showOrders(orders) {
  const ids = orders.map((order) => order.id);
  const isAiming = find("table").matches(":hover") || matchMedia("(pointer: coarse)").matches;
  const isRequested = ids.includes(requested);
  const mayMove = isRequested || !isAiming;
  for (const order of orders) {
    if (!shown.has(order.id) && (mayMove || shown.size < MOST_ROWS)) addRow(order.id);
    if (shown.has(order.id)) updateRow(order);
  }
  if (mayMove) arrangeRows(ids);
  if (isRequested) {
    shown.get(requested).row.scrollIntoView({ block: "nearest" });
    requested = null;
  }
  tick();
}

// As 0:07, 29:59, 3:00:00 or 12 d.
function formatTime(ms) {
  const seconds = Math.floor(Math.max(0, ms) / 1000);
  if (seconds >= 86_400) return `${Math.floor(seconds / 86_400)} d`;
  return new Date(seconds * 1000).toISOString().slice(11, 19).replace(/^(00:)?0?/, "");
}

// On the dashboard, an operator can cancel an order's timeout, or pause the queue so that it is late.
function timeLeft({ row, deadline, remainingMs }) {
  if (row.className !== "pending") return "";
  if (remainingMs === null) return "no limit";
  return remainingMs === 0 ? "overdue" : formatTime(deadline - performance.now());
}

function tick() {
  for (const [id, entry] of shown) {
    write(".left", timeLeft(entry), entry.row);
    entry.row.ariaCurrent = id === found ? "true" : null;
  }
  showDoubts();
}

// An order that the view leaves out. It is unknown if the shop has started again with other data.
function lookUp(id) {
  return request(pathOf(id), POLL_TIMEOUT_MS).catch((error) => { if (error.status !== 404) throw error; });
}

let refreshes = 0;
async function refresh() {
  const view = await request("/view", POLL_TIMEOUT_MS);
  const orders = [...view.orders, ...view.older_pending];
  const isListed = (id) => orders.some((order) => order.id === id);
  const own = followed !== null && !isListed(followed) && (await lookUp(followed));
  if (own) orders.unshift(own);
  // A row that is held in place may have left the view. One of those is brought up to date each time.
  const held = [...shown.keys()].filter((id) => shown.get(id).row.className === "pending" && !isListed(id));
  const other = held.length > 0 && (await lookUp(held[refreshes++ % held.length]));
  if (other) updateRow(other);
  write("#stock", view.stock);
  write("#coupons", view.coupons);
  showOrders(orders);
}

// Not /events: a browser has six connections to a server for all its tabs, and a stream would keep one.
async function poll() {
  const isLive = await refresh().then(() => true, () => false);
  write("#connection", isLive ? "live" : "reconnecting");
  document.body.classList.toggle("offline", !isLive);
  setTimeout(poll, POLL_MS);
}

// The forms

function readOrder(id) {
  // NFKC turns the full-width digits of an East Asian keyboard into plain ones.
  const typed = (field) => field.value.normalize("NFKC").trim();
  const quantity = /^\d{1,15}$/.test(typed(fields.quantity)) ? Number(typed(fields.quantity)) : 0;
  if (quantity < 1) throw new Error("the quantity must be a whole number from 1 up to the stock");
  // "1,5" has a decimal comma. "1,500" could be either kind, and is refused.
  const seconds = Number(typed(fields.seconds).replace(/,(?=\d\d?$)/, ".") || NaN);
  if (!(seconds >= 0 && seconds <= LONGEST_SECONDS)) {
    throw new Error("the seconds to pay must be a number such as 90 or 1.5, and at most 10 years");
  }
  const coupon = fields.coupon.checked ? "SAVE10" : null;
  return { id, quantity, coupon, timeout_ms: Math.round(seconds * 1000) };
}

function suggestId() {
  fields.order.value = `order-${Math.random().toString(36).slice(2, 7)}`;
}

// A placed order is followed at once by a new id, so a second click or Enter would be a second order.
// The form ignores those until the shop has answered and a moment has passed, or until it is edited.
let ignoreUntil = 0;
form.oninput = () => { ignoreUntil = 0; say(""); };
form.onkeydown = (event) => { if (event.key === "Enter" && event.repeat) event.preventDefault(); };
find("button", form).onclick = (event) => { if (event.detail > 1) event.preventDefault(); };
form.onsubmit = async (event) => {
  event.preventDefault();
  if (performance.now() < ignoreUntil) return;
  ignoreUntil = Infinity;
  const id = fields.order.value.trim();
  const isNew = !shown.has(id);
  const isPlaced = await act("place", id, () => change(`${quote(id)} was placed`, "/orders", readOrder(id), () => isNew && shown.has(id)));
  if (ignoreUntil === Infinity) ignoreUntil = isPlaced ? performance.now() + DOUBLE_CLICK_MS : 0;
  if (!isPlaced) return;
  requested = id;
  if (fields.order.value.trim() === id) suggestId();
};

find("#search").onsubmit = async (event) => {
  event.preventDefault();
  const typed = event.target.elements.wanted.value;
  // An id from the API may really begin or end with a space, so the exact text comes first.
  const exists = () => request(pathOf(typed), POLL_TIMEOUT_MS).then(() => true, () => false);
  const id = typed.trim() && typed !== typed.trim() && !(await exists()) ? typed.trim() : typed;
  const isFound = await act("find", id, () => {
    // A browser would drop these from the path, and ask for another page.
    if (id === "." || id === "..") throw new Error("no order has this id");
    return request(pathOf(id), ACTION_TIMEOUT_MS);
  });
  if (isFound) requested = found = id;
};

suggestId();
poll();
setInterval(tick, 100);
