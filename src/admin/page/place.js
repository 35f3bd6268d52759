// @ts-check
// The reader's place. The address holds all of it after the `#`, so Reload, Back and links keep it.

/**
 * @typedef {object} Place
 * @property {string} [queue]
 * @property {State | "schedules"} [state] Which of the queue's lists.
 * @property {string} [group]
 * @property {string} [id_prefix]
 * @property {string} [error_contains]
 * @property {string[]} [after] The cursor of each page after the first, up to this one.
 * @property {string} [task] The fields above then name the list that it was opened from.
 * @property {string} [find] An id to look for in every queue.
 * @property {string} [sort] A column of the overview, after a `-` for the reverse order.
 * @property {string} [name] What the overview's names must contain.
 */

const FILTER_FIELDS = /** @type {const} */ (["group", "id_prefix", "error_contains"]);

function currentPlace() {
  const fields = new URLSearchParams(location.hash.slice(1));
  /** @type {Place} */
  const place = { after: fields.getAll("after") };
  for (const name of /** @type {const} */ (["queue", ...FILTER_FIELDS, "task", "find", "sort", "name"])) {
    place[name] = fields.get(name) || undefined;
  }
  place.state = [...STATES, /** @type {const} */ ("schedules")].find((state) => state === fields.get("state"));
  return place;
}

/** @param {Place} place */
function addressOf({ queue, state, group, id_prefix, error_contains, after, task, find, sort, name }) {
  const fields = Object.entries({ queue, state, group, id_prefix, error_contains, after, task, find, sort, name });
  const pairs = fields.flatMap(([field, values]) => [values].flat().flatMap((value) => (value ? [[field, value]] : [])));
  return `#${new URLSearchParams(pairs)}`;
}

/** @param {Place} place @returns {Filter} */
const filterOf = ({ group, id_prefix, error_contains }) => ({ group, id_prefix, error_contains });

/** Going to where one already is loads the place again. @param {Place} place */
function goTo(place) {
  if (addressOf(place) !== addressOf(currentPlace())) location.hash = addressOf(place);
  else for (const feed of feeds) feed.refresh();
}
