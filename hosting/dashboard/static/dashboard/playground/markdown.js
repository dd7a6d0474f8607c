// Draws a model's Markdown. Its HTML stays text and its pictures become links, so a reply can neither run script
// nor make the browser fetch anything. The sanitizer holds that too, should the renderer ever slip.
import { copyWith } from "../copy.js";
import { Marked } from "../vendor/marked.esm.js";
import DOMPurify from "../vendor/purify.es.mjs";
import { fromTemplate } from "./elements.js";

const marked = new Marked({
  breaks: true,
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    image(token) {
      return this.link({ ...token, tokens: [{ type: "text", text: `Picture: ${token.text || token.href}` }] });
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start", "title"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
};

/** Text that grows. Only blocks that have changed are drawn again, so the earlier ones can be selected and copied. */
export class Markdown {
  #container;
  #drawn = [];

  constructor(container) {
    this.#container = container;
  }

  draw(text) {
    const blocks = htmlBlocks(text);
    let same = 0;
    while (same < blocks.length && blocks[same] === this.#drawn[same]) same++;
    for (const element of [...this.#container.children].slice(same)) element.remove();
    for (const html of blocks.slice(same)) this.#container.append(blockElement(html));
    this.#drawn = blocks;
  }
}

function htmlBlocks(text) {
  try {
    return marked.lexer(text).map((token) => marked.parser([token])).filter(Boolean);
  } catch {
    // Nested deeper than the stack allows, as by a model that repeats one character.
    return [marked.parser([{ type: "code", text }])];
  }
}

function blockElement(html) {
  const block = document.createElement("div");
  block.append(DOMPurify.sanitize(html, ALLOWED));
  for (const link of block.querySelectorAll("a[href]")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const table of block.querySelectorAll("table")) table.tabIndex = 0; // It may scroll.
  for (const code of block.querySelectorAll("pre > code")) {
    const frame = fromTemplate("code-block");
    code.parentElement.replaceWith(frame);
    frame.querySelector("span").append(code.className.replace("language-", ""));
    frame.querySelector("pre").append(code);
    copyWith(frame.querySelector("button"), code);
  }
  return block;
}
