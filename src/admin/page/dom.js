// @ts-check
// Making and finding elements.
//
// The scripts of this folder are served as one, in the order that routes.rs gives. Text from the
// store only ever goes into text nodes, so that it stays text.

/**
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} type
 */
function pick(root, selector, type) {
  const found = root.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} id @param {ParentNode} root */
const $ = (id, root = document) => pick(root, `#${id}`, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties).append(...children);
  return made;
}

/** @param {string} href @param {string} text */
const link = (href, text) => element("a", { href }, text);

/**
 * A cell, with the name that it shows on a phone.
 * @param {string} className @param {string} label @param {(Node | string)[]} children
 */
function cell(className, label, ...children) {
  const made = element("td", { className }, ...children);
  if (label) made.dataset.label = label;
  return made;
}

/**
 * Leaves an unchanged node alone, which keeps a selection and spares a screen reader.
 * @param {Node} node @param {string} text
 */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * As `setText`, for elements. It keeps the keyboard's focus too.
 * @param {Element} node @param {(Node | string)[]} children
 */
function setChildren(node, ...children) {
  const wanted = /** @type {Element} */ (node.cloneNode());
  wanted.append(...children);
  if (!wanted.isEqualNode(node)) node.replaceChildren(...wanted.childNodes);
}

/** @typedef {"" | "good" | "warn" | "bad" | "quiet"} Tone */

/** @param {HTMLElement} node @param {string} text @param {Tone} tone */
function say(node, text, tone = "") {
  setText(node, text);
  node.dataset.tone = tone;
}

/** @param {HTMLElement} form @param {() => void} action */
function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
