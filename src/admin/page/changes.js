// @ts-check
// Makes changes: one at a time for each subject, and once for each press.

/** A second press within this time is part of the first, however quick the answer was. */
const DOUBLE_PRESS_MS = 500;

/** The label of the button that began each change under way, by its subject's key. @type {Map<string, string>} */
const underWay = new Map();

/**
 * Ties a button to a subject, so that it waits while that is being changed, in this view or a later one.
 * @param {HTMLElement} button @param {Subject} subject @param {() => unknown} action
 */
function onPress(button, subject, action) {
  button.dataset.subject = subject.key;
  button.addEventListener("click", (event) => {
    event.preventDefault();
    if (button.ariaDisabled !== "true") action();
  });
  showButton(button);
}

/** @param {HTMLElement} button @param {boolean} applies */
function setApplies(button, applies) {
  button.dataset.applies = String(applies);
  showButton(button);
}

/** Not `disabled`, which would take the keyboard's focus away. @param {HTMLElement} button */
function showButton(button) {
  const label = underWay.get(button.dataset.subject ?? "");
  button.ariaDisabled = String(label !== undefined || button.dataset.applies === "false");
  button.ariaBusy = String(label === button.textContent);
}

function showButtons() {
  for (const button of document.querySelectorAll("button")) if (button.dataset.subject) showButton(button);
}

/**
 * Shows that `work` is being waited for, and its failure if it has one. It reports its own success.
 * @param {Subject} subject @param {string} label Of the button. @param {(notice: Notice) => Promise<void>} work
 */
async function change(subject, label, work) {
  if (underWay.has(subject.key)) return;
  underWay.set(subject.key, label);
  showButtons();
  const notice = new Notice(subject, `${label}: waiting for the server…`);
  const settled = new Promise((resolve) => setTimeout(resolve, DOUBLE_PRESS_MS));
  try {
    await work(notice);
  } catch (thrown) {
    notice.finish("bad", `${label}: ${Failure.of(thrown).message}.`);
  }
  refreshActiveFeeds();
  await settled;
  underWay.delete(subject.key);
  showButtons();
}

/**
 * A change that is one call.
 * @param {Subject} subject @param {string} label @param {string} call @param {object} body @param {string} done
 */
function changeOnce(subject, label, call, body, done) {
  return change(subject, label, async (notice) => {
    await post(call, body);
    notice.finish("good", done);
  });
}

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
function confirmed(question, verb) {
  const dialog = pick(document, "#confirm", HTMLDialogElement);
  // One answer must never serve two questions.
  if (dialog.open) return Promise.resolve(false);
  setText($("question"), question);
  setText($("confirm-yes"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

// The second click of a double click may land on a button that the first one brought up.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("[data-subject], dialog button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
