/** Copies an element's text, and has the button say so for a moment. */
export function copyWith(button, element) {
  const label = button.textContent;
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(element);
    // navigator.clipboard does not exist over plain HTTP, as on an office network.
    if (document.execCommand("copy")) button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 3000);
  });
}
