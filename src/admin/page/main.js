// @ts-check
// Follows the address: opens the views that the place calls for, and closes the others.

/** @typedef {{name: string, key: string, open: (view: View) => void}} Wanted */

/**
 * The page's view, and the list under it. A view stays open for as long as its name and key stay the same.
 * @param {Place} place @returns {Wanted[]}
 */
function viewsFor(place) {
  const { queue, state, task, find } = place;
  if (find) return [{ name: "find", key: find, open: (view) => openFind(view, find) }];
  if (!queue) return [{ name: "overview", key: "", open: openOverview }];
  if (task) return [{ name: "task", key: addressOf({ queue, task }), open: (view) => openTask(view, queue, task) }];
  /** @type {Wanted} */
  const head = { name: "queue", key: queue, open: (view) => openQueue(view, queue) };
  const key = addressOf(place);
  if (!state) return [head];
  if (state === "schedules") return [head, { name: "schedules", key, open: (view) => openSchedules(view, queue, place) }];
  return [head, { name: "tasks", key, open: (view) => openTasks(view, queue, state, place) }];
}

/** @type {(Wanted & {view: View} | undefined)[]} */
const openViews = [];
/** @type {Place} */
let shownPlace = {};

async function enter() {
  const [place, left] = [currentPlace(), shownPlace];
  const [wanted, oldPage, focused] = [viewsFor(place), openViews[0], document.activeElement];
  const [savedScroll, oldScroll] = [history.state?.scroll, scrollY];
  const main = pick(document, "main", HTMLElement);
  shownPlace = place;
  pick(document, "#confirm", HTMLDialogElement).close();
  // Otherwise the page would shrink, and so scroll, while a list loads.
  main.style.minHeight = `${main.offsetHeight}px`;

  [$("head"), $("list")].forEach((slot, index) => {
    const [old, next] = [openViews[index], wanted[index]];
    if (old?.name !== next?.name || old?.key !== next?.key) {
      old?.view.close();
      const opened = next && { ...next, view: new View(next.name, slot) };
      openViews[index] = opened;
      opened?.open(opened.view);
    }
    openViews[index]?.view.follow(place);
  });
  document.title = [place.find ?? place.task, place.queue, "duewheel"].filter(Boolean).join(" · ");
  showConnection();

  const isNewPage = openViews[0] !== oldPage;
  if (isNewPage) {
    scrollTo(0, 0);
    if (oldPage) $("title").focus({ preventScroll: true });
  } else if (focused && !focused.isConnected) {
    if (oldScroll > $("list").offsetTop) $("list").scrollIntoView();
    $("list").focus({ preventScroll: true });
  }

  const waitingAt = document.activeElement;
  await Promise.all(openViews.map((opened) => opened?.view.loaded()));
  if (place !== shownPlace) return;
  main.style.minHeight = isNewPage ? "" : `${scrollY + innerHeight - main.offsetTop}px`;
  // Whoever has moved on meanwhile is left where they are.
  if (document.activeElement !== waitingAt) return;
  if (savedScroll !== undefined) scrollTo(0, savedScroll);
  const again = left.task ? taskLinkId(left.task) : !isNewPage && focused?.id;
  if (again) document.getElementById(again)?.focus({ preventScroll: savedScroll !== undefined || !left.task });
}

/** The server may come back from an outage with other settings. */
function watchAccess() {
  let isKnown = false;
  new Feed(new AbortController().signal, async (signal) => {
    if ([...feeds].some((feed) => feed.failure)) isKnown = false;
    if (isKnown) return;
    const { allows_changes } = await get("access", {}, signal);
    isKnown = true;
    document.body.classList.toggle("can-change", allows_changes);
    $("access").hidden = allows_changes;
  });
}

// The browser would restore the scroll before the rows have come.
history.scrollRestoration = "manual";
for (const type of ["click", "scrollend"]) {
  document.addEventListener(type, () => history.replaceState({ scroll: scrollY }, ""), { capture: true });
}
onSubmit($("look-up"), () => goTo({ find: pick(document, "#look-up input", HTMLInputElement).value }));
addEventListener("hashchange", enter);
watchAccess();
enter();
