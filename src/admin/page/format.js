// @ts-check
// Numbers, times and names, as the page writes them.

/** @type {State[]} */
const STATES = ["waiting", "due", "leased", "done", "dead"];

/** @param {string} text */
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
const formatCount = new Intl.NumberFormat("en").format;
/** @param {number} count @param {string} noun */
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
/** In the reader's own time zone. Swedish happens to write dates as ISO 8601 does. */
const formatTime = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" }).format;

/** @param {number} ms */
function formatLength(ms) {
  const [seconds, minutes, hours, days] = [1e3, 6e4, 36e5, 864e5].map((unit) => Math.floor(ms / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  if (minutes) return `${minutes}m ${seconds % 60}s`;
  return ms === 0 || seconds ? `${seconds}s` : `${ms}ms`;
}

/**
 * PostgreSQL estimates a count above 10,000.
 * @param {Stats} stats @param {State} state
 */
function countIn(stats, state) {
  return (stats.estimated && stats.counts[state] > 10_000 ? "≈" : "") + formatCount(stats.counts[state]);
}

/**
 * To follow the word "tasks". It is empty if the filter chooses all.
 * @param {Filter} filter
 */
function describeFilter({ group, id_prefix, error_contains }) {
  const parts = [
    group && ` in the group “${group}”`,
    id_prefix && ` whose id starts with “${id_prefix}”`,
    error_contains && ` whose error contains “${error_contains}”`,
  ];
  return parts.filter(Boolean).join(",");
}
