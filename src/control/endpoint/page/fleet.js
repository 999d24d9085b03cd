// @ts-check
// Keeps the page live: fetches it again, and changes only what differs, so that open panels,
// scroll, focus and a selection stay as they are.

const PAUSE_MS = 2000;
const TIMEOUT_MS = 8000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const live = /** @type {HTMLElement} */ (document.getElementById("live"));
const filter = /** @type {HTMLInputElement} */ (document.getElementById("filter"));

const complaint = /** @type {HTMLElement} */ (document.getElementById("complaint"));
/** Counts refreshes, so that the answer to an overtaken one is dropped. */
let turn = 0;
let timer = 0;
let updated = new Date();

/**
 * @param {Node} node
 * @returns {string} what two nodes must share for one to be changed into the other
 */
function kind(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName;
}

/**
 * Makes `shown` equal to `fresh`, which is used up.
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {void}
 */
function merge(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const kinds = new Set(wanted.map(kind));
  for (const child of [...shown.childNodes]) {
    if (!kinds.has(kind(child))) child.remove();
  }
  wanted.forEach((child, index) => {
    const match = [...shown.childNodes].slice(index).find((old) => kind(old) === kind(child));
    const place = shown.childNodes[index] ?? null;
    if (match !== place) shown.insertBefore(match ?? child, place);
    if (match) merge(match, child);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild?.remove();
}

/** @returns {HTMLDetailsElement[]} */
function openPanels() {
  return [...main.querySelectorAll("details")].filter((details) => details.open);
}

/**
 * Puts the filter and the open panels into the address, which can then be reloaded or passed on.
 * @returns {string} the address to fetch, which also says where each panel has to stay
 */
function address() {
  const url = new URL(location.href);
  const query = url.searchParams;
  for (const name of ["q", "open", "in"]) query.delete(name);
  if (filter.value) query.set("q", filter.value);
  const asked = new URL(url);
  for (const element of main.querySelectorAll("details[open], .unknown")) {
    const machine = element.getAttribute("data-machine") ?? "";
    query.append("open", machine);
    asked.searchParams.append("open", machine);
    asked.searchParams.append("in", element.closest(".group")?.getAttribute("data-group") ?? "");
  }
  if (url.href !== location.href) history.replaceState(null, "", url);
  return asked.href;
}

/**
 * Merges the page in, and keeps an open panel where it was on the screen.
 * @param {Document} page
 * @param {Element} fresh its `main`
 * @returns {void}
 */
function show(page, fresh) {
  const read = openPanels().find((details) => {
    const { top, bottom } = details.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  const before = read?.getBoundingClientRect().top ?? 0;
  merge(main, fresh);
  document.title = page.title;
  const moved = read && document.getElementById(read.id);
  // At the very top, news must push the page down rather than hide above it.
  if (moved && scrollY > 0) scrollBy(0, moved.getBoundingClientRect().top - before);
}

/**
 * @param {string} trouble why the page does not update; empty if it does
 * @returns {void}
 */
function indicate(trouble) {
  if (!trouble) updated = new Date();
  const text = trouble ? `Not updated since ${updated.toLocaleTimeString()}: ${trouble}` : "Live";
  if (live.textContent !== text) live.textContent = text;
  live.className = trouble ? "bad" : "good";
  document.body.classList.toggle("stale", !!trouble);
  if (trouble) document.title = "Not updating · joinagent";
}

/** @returns {Promise<void>} */
async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  if (document.hidden) return indicate("this tab is in the background");
  try {
    const asked = address();
    const answer = await fetch(asked, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (mine !== turn) return;
    if (answer.status === 401) return location.reload();
    if (asked !== address()) return refresh();
    const fresh = answer.ok ? page.querySelector("main#fleet") : null;
    if (fresh) show(page, fresh);
    indicate(fresh ? "" : `the answer was ${answer.status}, and not the fleet`);
  } catch {
    if (mine !== turn) return;
    indicate("no answer");
  }
  timer = setTimeout(refresh, PAUSE_MS);
}

/**
 * New words search the whole fleet, from its start.
 * @returns {void}
 */
function search() {
  const url = new URL(location.href);
  for (const name of ["group", "skip"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  for (const details of openPanels()) details.open = false;
  refresh();
}

/**
 * Browsers give the clipboard only to a page with TLS. Elsewhere, the text is selected.
 * @param {Element} button
 * @returns {Promise<void>}
 */
async function copy(button) {
  const box = /** @type {HTMLElement} */ (button.previousElementSibling);
  try {
    await navigator.clipboard.writeText(box.innerText);
    button.textContent = "Copied";
  } catch {
    getSelection()?.selectAllChildren(box);
    button.textContent = "Selected";
  }
}

/**
 * Only the endpoint can end a session, so a failure must not look like success.
 * @param {Event} event
 * @returns {Promise<void>}
 */
async function signOut(event) {
  event.preventDefault();
  const answer = await fetch("sign-out", { method: "POST", signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  if (answer?.redirected && answer.status === 401) return location.assign("./");
  complaint.textContent = "You are still signed in: the endpoint could not be reached. Try again when it is back.";
  complaint.hidden = false;
}

main.addEventListener(
  "toggle",
  ({ target }) => {
    if (target instanceof HTMLDetailsElement && target.open !== !!target.querySelector(".panel")) refresh();
  },
  { capture: true },
);
main.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.matches(".copy")) copy(target);
});
main.addEventListener("submit", (event) => {
  if (!confirm("Forget this machine and its history? Its Node is not touched.")) event.preventDefault();
});
filter.addEventListener("input", search);
filter.form?.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("sign-out")?.addEventListener("submit", signOut);
document.addEventListener("visibilitychange", refresh);
openPanels()[0]?.scrollIntoView({ block: "nearest" });
indicate("");
timer = setTimeout(refresh, PAUSE_MS);
