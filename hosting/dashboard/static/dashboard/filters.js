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
form.addEventListener("change", ({ target }) => {
  // Text and dates wait for Enter: they change half-typed, or as a click on a link takes the focus.
  if (target.matches("select")) form.requestSubmit();
});
// After Back, a browser shows the fields as they were left, which is as the next page applied them.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) form.reset();
  exportWhatIsShown();
});
