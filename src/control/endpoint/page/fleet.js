// @ts-check
// Keeps the page live: fetches it again, and changes only what differs, so that open panels,
// scroll, focus and a selection stay as they are.

const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const live = /** @type {HTMLElement} */ (document.getElementById("live"));
const filter = /** @type {HTMLInputElement} */ (document.getElementById("filter"));

/** Counts refreshes, so that the answer to an overtaken one is dropped. */
let turn = 0;
let timer = 0;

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
 * @returns {string}
 */
function address() {
  const url = new URL(location.href);
  const query = url.searchParams;
  if (filter.value !== (query.get("q") ?? "")) query.delete("skip");
  query.delete("q");
  query.delete("open");
  if (filter.value) query.set("q", filter.value);
  for (const details of openPanels()) query.append("open", details.dataset.machine ?? "");
  if (url.href !== location.href) history.replaceState(null, "", url);
  return url.href;
}

/**
 * Merges the page in, and keeps an open panel where it was on the screen.
 * @param {Document} page
 * @returns {void}
 */
function show(page) {
  const fresh = page.querySelector("main");
  if (!fresh) throw new Error("the answer is not the fleet page");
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
 * @param {boolean} isLive
 * @returns {void}
 */
function indicate(isLive) {
  const text = isLive ? "Live" : "Not updating: no answer";
  if (live.textContent !== text) live.textContent = text;
  live.className = isLive ? "good" : "bad";
}

/** @returns {Promise<void>} */
async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  if (document.hidden) return;
  try {
    const asked = address();
    const answer = await fetch(asked, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (mine !== turn) return;
    if (asked !== address()) return refresh();
    show(page);
    indicate(true);
  } catch {
    if (mine !== turn) return;
    indicate(false);
  }
  timer = setTimeout(refresh, PAUSE_MS);
}

main.addEventListener(
  "toggle",
  ({ target }) => {
    if (target instanceof HTMLDetailsElement && target.open !== !!target.querySelector(".panel")) refresh();
  },
  { capture: true },
);
filter.addEventListener("input", refresh);
filter.form?.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", refresh);
indicate(true);
timer = setTimeout(refresh, PAUSE_MS);
