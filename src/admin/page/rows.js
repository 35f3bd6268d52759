// @ts-check
// Rows that follow the store, but hold still while someone is using them.

/** A finger does not hover, so a touch holds every list for this long. */
const TOUCH_HOLDS_MS = 10_000;

let touchedAt = -Infinity;
document.addEventListener("touchstart", () => (touchedAt = performance.now()), { passive: true });

/** @param {HTMLElement} list */
function isInUse(list) {
  const selection = getSelection();
  return (
    list.matches(":hover, :has(:focus-visible)") ||
    performance.now() - touchedAt < TOUCH_HOLDS_MS ||
    Boolean(selection && !selection.isCollapsed && list.contains(selection.anchorNode))
  );
}

/**
 * @template Item
 * @typedef {object} Row
 * @property {HTMLElement} node
 * @property {(item: Item | null) => void} fill Gets null if the item has left the list, but keeps its row for now.
 */

/** @template Item */
class Rows {
  /** @type {Map<string, Row<Item>>} */
  #rows = new Map();

  /** @param {HTMLElement} list @param {(item: Item) => string} keyOf @param {(item: Item) => Row<Item>} newRow */
  constructor(list, keyOf, newRow) {
    this.list = list;
    this.keyOf = keyOf;
    this.newRow = newRow;
  }

  /**
   * While the list is held, its rows are updated where they are.
   * @param {Item[]} items
   * @returns {boolean} Whether any row is yet to come, go or move.
   */
  show(items, isHeld = this.#rows.size > 0 && isInUse(this.list)) {
    const wanted = new Map(items.map((item) => [this.keyOf(item), item]));
    for (const [key, row] of this.#rows) {
      if (wanted.has(key)) continue;
      if (isHeld) row.fill(null);
      else {
        row.node.remove();
        this.#rows.delete(key);
      }
    }
    let isBehind = this.#rows.size !== wanted.size;
    let next = this.list.firstElementChild;
    for (const [key, item] of wanted) {
      if (!isHeld && !this.#rows.has(key)) this.#rows.set(key, this.newRow(item));
      const row = this.#rows.get(key);
      row?.fill(item);
      if (row?.node === next) next = next.nextElementSibling;
      else if (row && !isHeld) this.list.insertBefore(row.node, next);
      else isBehind = true;
    }
    return isHeld && isBehind;
  }

  get isEmpty() {
    return this.#rows.size === 0;
  }
}

const HELD = "The rows have changed, but hold still while you use them.";
