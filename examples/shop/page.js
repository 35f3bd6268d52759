const POLL_MS = 300;
const POLL_TIMEOUT_MS = 3000;
const ACTION_TIMEOUT_MS = 8000;
const MESSAGE_MS = 8000;
const DOUBLE_CLICK_MS = 500;
const LONGEST_SECONDS = 10 * 365 * 24 * 60 * 60;
// Bounds the table while rows are being held in place, and so cannot be removed.
const MOST_ROWS = 500;

const find = (selector, within = document) => within.querySelector(selector);
const form = find("#place");
const fields = form.elements;
const pathOf = (id) => `/orders/${encodeURIComponent(id)}`;
// Each order's row and deadline, by id.
const shown = new Map();
// The id last placed, paid, extended or found here. It stays on the page however old it is.
let followed = null;
// The order that a form has just asked to see. Only the user's own request may move rows under them.
let requested = null;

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
  throw Object.assign(new Error(isOurs ? text : `the server answered ${reply.status}`), { status: reply.status });
}

function post(path, body) {
  const headers = { "content-type": "application/json" };
  return request(path, ACTION_TIMEOUT_MS, { method: "POST", headers, body: JSON.stringify(body) });
}

// Does something to an order, and returns whether that worked.
async function act(verb, id, action) {
  say("");
  try {
    await action();
    followed = id;
    return true;
  } catch (error) {
    say(`Could not ${verb} ${id ? `“${id.slice(0, 128)}”` : "the order"}: ${error.message}.`);
    return false;
  }
}

// The table

function addRow(id) {
  const row = find("template").content.firstElementChild.cloneNode(true);
  const [pay, extend] = row.querySelectorAll("button");
  write(".id", id, row);
  pay.ariaLabel = `Pay ${id}`;
  pay.onclick = () => act("pay", id, () => post(`${pathOf(id)}/pay`));
  extend.ariaLabel = `Extend 10 s for ${id}`;
  extend.onclick = () => act("extend", id, () => post(`${pathOf(id)}/extend`, { by_ms: 10_000 }));
  find("tbody").append(row);
  shown.set(id, { row, deadline: -Infinity });
}

function updateRow(order) {
  const entry = shown.get(order.id);
  entry.row.className = order.status;
  write(".quantity", order.quantity, entry.row);
  write(".coupon", order.coupon ?? "", entry.row);
  write(".status", order.status, entry.row);
  // Replies take varying time, and following each would make the countdown stutter.
  const deadline = performance.now() + order.remaining_ms;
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
  countDown();
}

// As 0:07, 29:59, 3:00:00 or 12 d.
function formatTime(ms) {
  const seconds = Math.floor(Math.max(0, ms) / 1000);
  if (seconds >= 86_400) return `${Math.floor(seconds / 86_400)} d`;
  return new Date(seconds * 1000).toISOString().slice(11, 19).replace(/^(00:)?0?/, "");
}

function countDown() {
  for (const { row, deadline } of shown.values()) {
    write(".left", row.className === "pending" ? formatTime(deadline - performance.now()) : "", row);
  }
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
  const isPlaced = await act("place", id, () => post("/orders", readOrder(id)));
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
  if (await act("find", id, () => request(pathOf(id), ACTION_TIMEOUT_MS))) requested = id;
};

suggestId();
poll();
setInterval(countDown, 100);
