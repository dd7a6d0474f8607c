// On every page: a button acts once, however it is pressed.
{
  // After this long a second press is meant, as when the first was cancelled.
  const PATIENCE_MS = 10_000;
  let sentAt = new WeakMap();

  // The second click of a pair lands on whatever took the button's place: Stop after Send, or Done on the next page.
  addEventListener(
    "click",
    (event) => {
      if (event.detail < 2 || !event.target.closest(".rs-button, [type=submit]")) return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );

  // A second POST would replace the first one's answer, and with it a key or a link that is shown once.
  addEventListener("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || form.method !== "post") return;
    if (event.timeStamp - sentAt.get(form) < PATIENCE_MS) event.preventDefault();
    else sentAt.set(form, event.timeStamp);
  });

  // Back restores a page as it was left.
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) sentAt = new WeakMap();
  });
}
