// The two kinds of turn. Each is an element on the page, and gives the `messages` that stand for it in the history.
// A turn `isLeftOut` when what the user wrote in it got no reply and they moved on: if it was refused, it would
// otherwise fail every later request too.
import { copyWith } from "../copy.js";
import { Draft } from "./draft.js";
import { fromTemplate, onEnter } from "./elements.js";
import { Markdown } from "./markdown.js";

class Turn {
  constructor(templateId) {
    this.element = fromTemplate(templateId);
  }

  get isLeftOut() {
    return !this.part(".rs-left-out").hidden;
  }

  set isLeftOut(value) {
    this.part(".rs-left-out").hidden = !value;
  }

  part(selector) {
    return this.element.querySelector(selector);
  }
}

export class Question extends Turn {
  #content;

  constructor(content, { mayAsk, onEdit, onRemove }) {
    super("user-turn");
    this.#show(content);
    this.part("[name=edit]").addEventListener("click", () => this.#edit(mayAsk, onEdit));
    this.part("[name=remove]").addEventListener("click", () => onRemove(this));
  }

  get messages() {
    if (this.isLeftOut) return [];
    const { text, pictures } = this.#content;
    const parts = pictures.map((url) => ({ type: "image_url", image_url: { url } }));
    if (text.trim()) parts.push({ type: "text", text });
    return [{ role: "user", content: pictures.length ? parts : text }];
  }

  #show(content) {
    this.#content = content;
    const pictures = content.pictures.map((src) => Object.assign(new Image(), { src, alt: "Your picture" }));
    this.part(".rs-pictures").replaceChildren(...pictures);
    this.part(".rs-said").textContent = content.text;
  }

  #edit(mayAsk, onEdit) {
    const form = this.element.appendChild(fromTemplate("editor"));
    const draft = new Draft(form);
    const close = () => {
      form.remove();
      this.part("[name=edit]").focus();
    };
    draft.write(this.#content);
    draft.focus();
    form.elements.cancel.addEventListener("click", close);
    form.addEventListener("keydown", ({ key }) => key === "Escape" && close());
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const content = await draft.read();
      if (!content || !mayAsk()) return; // Or the old reply would stand under the new question.
      close();
      this.#show(content);
      onEdit(this);
    });
  }
}

export class Reply extends Turn {
  #markdown;
  #onResults;
  #content = "";
  #calls = [];
  #startedAt = performance.now();
  #firstTokenAt;
  #id;
  #usage;
  #finishReason;

  constructor({ onRetry, onResults }) {
    super("assistant-turn");
    this.#markdown = new Markdown(this.part(".rs-content"));
    this.#onResults = onResults;
    this.part("[name=retry]").addEventListener("click", () => onRetry(this));
  }

  add({ id, usage, choices: [choice] }) {
    this.#id = id;
    this.#usage = usage ?? this.#usage;
    this.#finishReason = choice?.finish_reason ?? this.#finishReason;
    const { content, reasoning_content: reasoning, tool_calls: calls } = choice?.delta ?? {};
    if (content || reasoning || calls) this.#firstTokenAt ??= performance.now();
    if (reasoning) {
      this.part(".rs-reasoning").hidden = false;
      this.part(".rs-reasoning p").append(reasoning);
    }
    this.#content += content ?? "";
    for (const { index, id, function: { name, arguments: text } } of calls ?? []) {
      const call = (this.#calls[index] ??= this.#newCall(id));
      call.name.append(name ?? "");
      call.text.append(text ?? "");
    }
  }

  /** Apart from `add`, since once a frame is enough. */
  draw() {
    this.#markdown.draw(this.#content);
    this.element.normalize();
  }

  /** `records` is the address of the list of requests, for those who may see it. */
  end(error, records) {
    this.draw();
    this.element.removeAttribute("aria-busy");
    if (error) Object.assign(this.part(".rs-note"), { hidden: false, textContent: error.message });
    const facts = [this.#finishReason ?? (error ? "failed" : "stopped")];
    if (this.#usage) facts.push(`${this.#usage.prompt_tokens} + ${this.#usage.completion_tokens} tokens`);
    if (this.#firstTokenAt) facts.push(`first token in ${Math.round(this.#firstTokenAt - this.#startedAt)} ms`);
    this.part("footer span").append(facts.join(" · "));
    if (this.#id && records) Object.assign(this.part("footer a"), { hidden: false, href: `${records}${this.#id}/change/` });
    this.part("footer").hidden = false;
    this.#offerRawText();
    // A call that was cut short stays on the page, but cannot be answered.
    if (this.#finishReason !== "tool_calls") this.#calls = [];
    for (const { result } of this.#calls) result.hidden = false;
  }

  get isEmpty() {
    return this.#firstTokenAt === undefined && this.#finishReason === undefined;
  }

  get hasCalls() {
    return this.#calls.length > 0;
  }

  get hasResults() {
    return this.#calls.some(({ result }) => result.value);
  }

  /** The box of the first call that has no result yet, and whose result is not meant to be empty. */
  get unanswered() {
    return this.#unansweredCalls[0]?.result;
  }

  /** Says whether it has asked. It asks only once for each call, since a tool may well return nothing. */
  askForResult() {
    const call = this.#unansweredCalls.find(({ wasAsked }) => !wasAsked);
    if (!call) return false;
    call.wasAsked = true;
    call.result.placeholder = "This call has no result. Type one, or press Enter to send it empty";
    call.result.focus();
    return true;
  }

  get #unansweredCalls() {
    return this.#calls.filter(({ result, mayBeEmpty }) => !result.value && !mayBeEmpty);
  }

  get messages() {
    const calls = this.isLeftOut ? [] : this.#calls;
    if (this.isEmpty) return [];
    const toolCalls = calls.map(({ id, name, text }) => ({
      id,
      type: "function",
      function: { name: name.textContent, arguments: text.textContent },
    }));
    const message = {
      role: "assistant",
      content: this.#content,
      reasoning_content: this.part(".rs-reasoning p").textContent || undefined,
      tool_calls: calls.length ? toolCalls : undefined,
    };
    return [message, ...calls.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result.value }))];
  }

  #newCall(id) {
    const element = this.part(".rs-calls").appendChild(fromTemplate("tool-call"));
    const [name, text, result] = element.querySelectorAll("code, pre, textarea");
    const call = { id, name, text, result, mayBeEmpty: false, wasAsked: false };
    onEnter(result, () => {
      call.mayBeEmpty = true;
      if (this.unanswered) this.unanswered.focus();
      else this.#onResults(this);
    });
    return call;
  }

  /** The content as it came, before Markdown, and then any calls. */
  #offerRawText() {
    const calls = this.#calls.map(({ name, text }) => `${name.textContent}(${text.textContent})`);
    const text = [this.#content, ...calls].filter(Boolean).join("\n");
    const [copy, toggle, raw] = ["[name=copy]", "[name=raw]", ".rs-raw"].map((selector) => this.part(selector));
    copy.hidden = toggle.hidden = !text;
    copyWith(copy, this.element, text);
    toggle.addEventListener("click", () => {
      const showsRaw = raw.hidden;
      raw.textContent = showsRaw ? text : "";
      raw.hidden = !showsRaw;
      toggle.ariaPressed = this.part(".rs-content").hidden = showsRaw;
    });
  }
}
