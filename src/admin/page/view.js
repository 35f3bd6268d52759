// @ts-check
// A part of the page that shows one subject. Each has its own elements and requests, and both end with
// it, so a late answer can never land on another subject.

class View {
  #life = new AbortController();
  closed = this.#life.signal;
  /** @type {Promise<unknown>[]} */
  #firstReads = [];
  /** Called when the place changes, but stays within this view. @type {(place: Place) => void} */
  follow = () => {};

  /** @param {string} name Of its template. @param {HTMLElement} slot */
  constructor(name, slot) {
    this.root = element("div", {}, pick(document, `#${name}-view`, HTMLTemplateElement).content.cloneNode(true));
    slot.replaceChildren(this.root);
  }

  /** @param {string} id */
  $(id) {
    return $(id, this.root);
  }

  /** @param {Feed["read"]} read @param {Feed["explain"]} [explain] */
  watch(read, explain) {
    /** @type {(value: unknown) => void} */
    let settle;
    this.#firstReads.push(new Promise((resolve) => (settle = resolve)));
    return new Feed(this.closed, (signal, feed) => read(signal, feed).finally(() => settle(null)), explain);
  }

  /** Resolves once it has its full height. */
  loaded() {
    return Promise.all(this.#firstReads);
  }

  close() {
    this.#life.abort();
    this.root.remove();
  }
}
