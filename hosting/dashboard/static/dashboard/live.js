// Keeps a part of a page current: <section id="…" data-live="ADDRESS">, where the address gives that element alone.
// (A whole page would use up the messages that are meant for the next one.)
import { labelCells } from "./tables.js";

const EVERY_MS = 2000;
const PATIENCE_MS = 8000;

export async function keepCurrent(part) {
  const notice = Object.assign(document.createElement("p"), { className: "rs-note rs-bad", role: "alert" });
  let heardAt = new Date();
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    await new Promise(requestAnimationFrame); // Which does not come while the tab is hidden.
    const { fresh, trouble } = await fetchPart(part);
    if (fresh) {
      labelCells(fresh);
      patch(part, fresh);
      notice.remove();
      heardAt = new Date();
      continue;
    }
    part.classList.add("rs-stale");
    for (const badge of part.querySelectorAll(".rs-badge:not(.rs-plain)")) {
      Object.assign(badge, { className: "rs-badge rs-plain", textContent: "unknown" });
    }
    const link = Object.assign(document.createElement("a"), { className: "rs-link", href: "", textContent: trouble.hint });
    const current = notice.cloneNode();
    current.append(`${trouble.cause} What follows is from ${heardAt.toLocaleString()}. `, link);
    patch(notice, current);
    if (!notice.isConnected) part.before(notice);
  }
}

async function fetchPart(part) {
  const failed = (cause, hint = "Reload") => ({ trouble: { cause, hint } });
  try {
    const response = await fetch(part.dataset.live, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.type === "opaqueredirect") return failed("Your sign-in has lapsed.", "Sign in again");
    if (response.status === 403) return failed("You may not see this any more.");
    if (response.status === 404) return failed("This has been deleted.");
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(part.id);
    return fresh ? { fresh } : failed(`Russet is not answering (HTTP ${response.status}).`);
  } catch {
    return failed("Russet is not answering.");
  }
}

/** Touches only what differs, so that the focus and selected text stay. Give an id to what may move, such as a row. */
function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    // focus.js gives a `tabindex` to the part whose focused button has gone.
    if (!fresh.hasAttribute(name) && name !== "tabindex") node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);

  let next = node.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let match = next;
    while (wanted.id && match && match.id !== wanted.id) match = match.nextSibling;
    if (match?.nodeName === wanted.nodeName && match.id === wanted.id) {
      while (next !== match) next = removed(next);
      next = match.nextSibling;
      patch(match, wanted);
    } else {
      node.insertBefore(wanted, next);
    }
  }
  while (next) next = removed(next);
}

/** Returns the node that followed it. */
function removed(node) {
  const { nextSibling } = node;
  node.remove();
  return nextSibling;
}
