// On every page: the keyboard's focus starts where it is needed, and is not lost when a control is replaced.
{
  const STORED = "russet_focus";
  const CONTROLS = "a[href], button, summary, input:not([type=hidden]), select, textarea";
  const FIELDS = ":is(input:not([type=hidden]), select, textarea):enabled";
  let focused;

  const controlsIn = (box) => (box.matches(CONTROLS) ? [box] : [...box.querySelectorAll(CONTROLS)]);

  /** The ids of the elements around a control, innermost first, and its number in the first. Give each row an id. */
  const placeOf = (control) => {
    const boxes = [];
    for (let box = control.closest("[id]"); box; box = box.parentElement?.closest("[id]")) boxes.push(box);
    return { ids: boxes.map(({ id }) => id), number: boxes.length && controlsIn(boxes[0]).indexOf(control) };
  };

  /** If the row has gone, what held it takes the focus, and never another row's button. */
  const focusAt = ({ ids, number }, options) => {
    const box = ids.map((id) => document.getElementById(id)).find(Boolean);
    if (!box) return;
    const controls = box.id === ids[0] ? controlsIn(box) : [];
    const target = controls[number] ?? controls.at(-1) ?? Object.assign(box, { tabIndex: -1 });
    target.focus(options);
  };

  addEventListener("focusin", ({ target }) => {
    focused = target.matches(CONTROLS) && { target, place: placeOf(target), byKey: target.matches(":focus-visible") };
  });
  addEventListener("pointerdown", ({ target }) => {
    if (focused && !focused.target.contains(target)) focused = undefined;
  });

  // The live parts of a page drop buttons that no longer apply.
  new MutationObserver(() => {
    if (!focused || focused.target.isConnected || document.activeElement !== document.body) return;
    focusAt(focused.place, { preventScroll: true });
  }).observe(document, { childList: true, subtree: true });

  // Most buttons and filters lead back to their own page.
  addEventListener("pagehide", () => {
    const left = focused && { path: location.pathname, place: focused.place, byKey: focused.byKey };
    sessionStorage.setItem(STORED, JSON.stringify(left ?? false));
  });

  const start = () => {
    const left = JSON.parse(sessionStorage.getItem(STORED));
    const wanted = [`[aria-invalid=true]${FIELDS}`, "[autofocus]", `.rs-adding #content form ${FIELDS}`];
    const first = wanted.map((selector) => document.querySelector(selector)).find(Boolean);
    if (first) first.focus();
    else if (left?.path === location.pathname) {
      // The answer to a button is at the top of the page, where a refusal must stay in view.
      focusAt(left.place, { preventScroll: !left.byKey || Boolean(document.querySelector(".errornote")) });
    }
  };
  // Unfold hides the page until Alpine has started, and a browser ignores `autofocus` on a hidden field.
  document.addEventListener("alpine:initialized", () => queueMicrotask(start));

  // Unfold's event for "Add another".
  addEventListener("formset:added", ({ target }) => target.querySelector(FIELDS)?.focus());
}
