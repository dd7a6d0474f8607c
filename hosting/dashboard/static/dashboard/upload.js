// Sends a batch's file by itself, since it is larger than a form may be, and then submits the form with its id.

const form = document.getElementById("upload");
const picker = form.querySelector("[type=file]");
const button = form.querySelector("button");
const notice = document.getElementById("upload-error");
const label = button.textContent;

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  notice.hidden = button.disabled = true;
  try {
    form.elements.file.value = await upload(picker.files[0]);
    form.submit();
  } catch (error) {
    Object.assign(notice, { hidden: false, textContent: error.message });
    Object.assign(button, { disabled: false, textContent: label });
    button.focus();
  }
});

// Unfold listens to every file input, and expects its own widget around it.
form.addEventListener("change", (event) => event.stopPropagation(), { capture: true });

// Back restores a page as it was left.
addEventListener("pageshow", () => Object.assign(button, { disabled: false, textContent: label }));

function upload(file) {
  return new Promise((resolve, reject) => {
    const most = Number(form.dataset.maxBytes);
    if (file.size > most) throw new Error(`A file may have ${most / 2 ** 20} MiB. Split it into several batches.`);
    const body = new FormData();
    body.append("purpose", "batch");
    body.append("file", file);
    const request = new XMLHttpRequest(); // fetch does not tell how much it has sent.
    request.upload.onprogress = ({ loaded, total }) => {
      button.textContent = `Uploading, ${Math.floor((100 * loaded) / total)}%`;
    };
    request.onloadend = () => {
      if (request.status === 200) return resolve(request.response.id);
      const cause = request.status ? `was refused (HTTP ${request.status})` : "broke off";
      reject(new Error(request.response?.error?.message ?? `The upload ${cause}. Try again.`));
    };
    request.open("POST", form.dataset.address);
    request.responseType = "json";
    request.send(body);
  });
}
