// A message that is being written or edited: its text, and the pictures that were pasted, dropped or chosen.
import { fromTemplate, onEnter } from "./elements.js";

const PICTURE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

export class Draft {
  #box;
  #tray;
  #note;
  #reading = Promise.resolve();

  constructor(form) {
    this.#box = form.querySelector("textarea");
    this.#tray = form.querySelector(".rs-pictures");
    this.#note = form.querySelector(".rs-error");
    onEnter(this.#box, () => form.requestSubmit());

    const chooser = Object.assign(form.querySelector("[type=file]"), { accept: PICTURE_TYPES.join() });
    form.elements.attach.addEventListener("click", () => chooser.click());
    const onChange = (event) => {
      if (event.target !== chooser) return;
      event.stopPropagation(); // Unfold listens to every file input, and expects its own widget around it.
      this.#attach(chooser.files);
      chooser.value = "";
    };
    form.addEventListener("change", onChange, { capture: true });
    form.addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // Office programs copy a picture of the text along with it.
      if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
      event.preventDefault();
      this.#attach(files);
    });
    form.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
    form.addEventListener("drop", (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      this.#attach(event.dataTransfer.files);
    });
  }

  /** `{text, pictures}`, or nothing if it is empty. */
  async read() {
    await this.#reading;
    const pictures = [...this.#tray.querySelectorAll("img")].map(({ src }) => src);
    return this.#box.value.trim() || pictures.length ? { text: this.#box.value, pictures } : undefined;
  }

  write({ text = "", pictures = [] } = {}) {
    this.#box.value = text;
    this.#note.replaceChildren();
    this.#tray.replaceChildren();
    for (const address of pictures) this.#show(address);
  }

  focus() {
    this.#box.focus();
  }

  #attach(files) {
    this.#note.replaceChildren();
    for (const file of files) {
      this.#reading = this.#reading
        .then(async () => this.#show(await dataAddress(file)))
        .catch(() => this.#note.append(`${file.name} is not a PNG, JPEG, WebP or GIF picture. `));
    }
  }

  #show(address) {
    const item = this.#tray.appendChild(fromTemplate("attachment"));
    item.querySelector("img").src = address;
    item.querySelector("button").addEventListener("click", () => {
      item.remove();
      this.focus();
    });
  }
}

async function dataAddress(file) {
  if (!PICTURE_TYPES.includes(file.type)) throw new TypeError(file.type);
  (await createImageBitmap(file)).close(); // Fails if it is not what its name says.
  const reader = new FileReader();
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(file));
  return reader.result;
}
