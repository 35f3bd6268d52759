// @ts-check
// The links to a list's other pages, above it and below it.

/**
 * @param {View} view @param {Place} place
 * @returns {(next: string | null) => void} Takes the cursor of the next page.
 */
function addPagers(view, place) {
  const after = place.after ?? [];
  /** @param {HTMLAnchorElement} anchor @param {string[] | null} cursors */
  const aim = (anchor, cursors) => {
    if (cursors) anchor.href = addressOf({ ...place, after: cursors });
    else anchor.removeAttribute("href");
    anchor.ariaDisabled = String(!cursors);
  };
  const nextLinks = [...view.root.querySelectorAll(".pager")].map((pager, index) => {
    // An id lets the keyboard's focus find the same link on the next page.
    const [previous, next] = ["Previous", "Next"].map((text) =>
      element("a", { className: "button", role: "link", id: index ? "" : text.toLowerCase() }, text),
    );
    aim(previous, after.length ? after.slice(0, -1) : null);
    aim(next, null);
    pager.append(previous, element("span", { id: index ? "" : "page" }, `Page ${after.length + 1}`), next);
    return next;
  });
  return (cursor) => {
    for (const next of nextLinks) aim(next, cursor ? [...after, cursor] : null);
  };
}

/**
 * A list that has had an answer keeps it, and the time in its caption.
 * @param {View} view @param {Rows<any>} rows
 * @returns {Feed["explain"]}
 */
const explainInCaption = (view, rows) => (failure) => {
  if (REFUSALS.includes(failure.kind)) rows.show([], false);
  if (rows.isEmpty) say(view.$("caption"), `The list could not be read: ${failure.message}.`, "bad");
};
