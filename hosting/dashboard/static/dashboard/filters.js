// The row of filters above a list of records. The address is the truth: it is what the server has applied.
const form = document.querySelector("form.rs-filters");
const exportLink = document.querySelector("[data-export]");

function exportWhatIsShown() {
  if (exportLink) exportLink.search = new URLSearchParams(new FormData(form));
}

form.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
form.addEventListener("input", exportWhatIsShown);
// A choice from an open menu applies at once. Whatever is typed or stepped through waits for Enter, since it changes
// at every key.
let isKeyPress = false;
form.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!target.matches("select")) return;
  isKeyPress = key !== "Enter";
  setTimeout(() => (isKeyPress = false));
  if (key === "Enter" && target.value !== (target.querySelector("[selected]")?.value ?? "")) {
    event.preventDefault();
    form.requestSubmit();
  }
});
form.addEventListener("change", ({ target }) => {
  if (target.matches("select") && !isKeyPress) form.requestSubmit();
});

// After Back, a browser shows the fields as they were left, which is as the next page applied them.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) form.reset();
  exportWhatIsShown();
});
