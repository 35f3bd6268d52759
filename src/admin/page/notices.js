// @ts-check
// The results of changes. Each names its subject, and stays in view when the reader moves on.

const NOTICE_MS = 8_000;

/**
 * What a change is made to.
 * @typedef {object} Subject
 * @property {string} key Equal for the same subject.
 * @property {string} name
 * @property {Place} place
 */

/** @param {string} name @param {Place} place @returns {Subject} */
const subjectAt = (name, place) => ({ key: JSON.stringify([name, addressOf(place)]), name, place });

/** The latest for each subject. @type {Map<string, Notice>} */
const notices = new Map();

class Notice {
  #text = element("span");
  #button = element("button", { hidden: true });
  #timer = 0;

  /** @param {Subject} subject @param {string} text What is being waited for. */
  constructor(subject, text) {
    this.key = subject.key;
    this.node = element("li", {}, element("p", {}, link(addressOf(subject.place), subject.name), this.#text), this.#button);
    this.update(text);
    notices.get(this.key)?.dismiss();
    notices.set(this.key, this);
    $("notices").prepend(this.node);
  }

  /** @param {string} text */
  update(text) {
    setText(this.#text, text);
  }

  /** @param {string} label @param {() => void} action */
  offer(label, action) {
    Object.assign(this.#button, { hidden: false, textContent: label, onclick: action });
  }

  /**
   * Only a plain success goes away by itself.
   * @param {Tone} tone @param {(Node | string)[]} result
   */
  finish(tone, ...result) {
    this.node.dataset.result = tone;
    this.#text.replaceChildren(...result);
    this.offer("Dismiss", () => this.dismiss());
    if (tone === "good" && !this.#text.firstElementChild) this.#fade();
  }

  #fade() {
    this.#timer = setTimeout(() => (document.hidden || this.node.matches(":hover, :focus-within") ? this.#fade() : this.dismiss()), NOTICE_MS);
  }

  dismiss() {
    clearTimeout(this.#timer);
    this.node.remove();
    notices.delete(this.key);
  }
}
