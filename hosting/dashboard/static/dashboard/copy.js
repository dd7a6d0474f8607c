/** Copies an element's text, or the `source` that it was drawn from, and has the button say so for a moment. */
export function copyWith(button, element, source) {
  const label = button.textContent;
  const replace = (event) => {
    event.clipboardData.setData("text/plain", source);
    event.preventDefault();
  };
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(element);
    if (source) document.addEventListener("copy", replace);
    // navigator.clipboard does not exist over plain HTTP, as on an office network.
    if (document.execCommand("copy")) button.textContent = "Copied";
    document.removeEventListener("copy", replace);
    if (source) getSelection().removeAllRanges();
    setTimeout(() => (button.textContent = label), 3000);
  });
}
