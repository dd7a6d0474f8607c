// On every page: a secret that is pasted into a search box is cut to its prefix at once. So it reaches no address,
// and with that no log or history. hosting/dashboard/pasted.py knows the same secrets.
{
  // Proxies refuse a long address. An error has its id and its message at one end or the other.
  const KEPT_AT_EACH_END = 1000;

  const masked = (text) =>
    text
      .replace(/(rsk_[0-9a-f]{8})…?[0-9a-f]+|(rwt_[a-z2-7]{8})…?[a-z2-7]+/gi, "$1$2…")
      .replace(/\b(rst_|sk-)[\w:.-]{20,}/g, "$1…");

  const tidy = (box) => {
    let text = masked(box.value);
    if (text.length > 2 * KEPT_AT_EACH_END + 1) text = `${text.slice(0, KEPT_AT_EACH_END)} ${text.slice(-KEPT_AT_EACH_END)}`;
    if (text !== box.value) box.value = text;
  };

  addEventListener("input", ({ target }) => target.name === "q" && tidy(target), { capture: true });
  addEventListener("submit", ({ target }) => target.elements.q && tidy(target.elements.q), { capture: true });

  // An address that was put together by hand has not been through the box.
  const address = new URL(location);
  const searched = address.searchParams.get("q") ?? "";
  if (masked(searched) !== searched) {
    address.searchParams.set("q", masked(searched));
    history.replaceState(null, "", address);
  }
}
