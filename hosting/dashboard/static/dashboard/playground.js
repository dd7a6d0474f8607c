// The playground. What a model writes reaches the page only as text nodes.
import { Russet } from "./russet.js";

const EXAMPLE_TOOLS = [
  {
    type: "function",
    function: {
      name: "get_weather",
      description: "The weather in a city",
      parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
    },
  },
];

const form = document.getElementById("playground");
const fields = form.elements;
const transcript = document.getElementById("transcript");
const russet = new Russet();
const messages = [];
let lastReply;
let stopper;
let isScrollDue = false;

function append(templateId, parent = transcript) {
  return parent.appendChild(document.getElementById(templateId).content.firstElementChild.cloneNode(true));
}

/** One reply, on the page and as a message for the history. */
class Reply {
  #element = append("assistant-turn");
  #calls = [];
  #startedAt = performance.now();
  #firstTokenAt;
  #id;
  #usage;
  #finishReason;

  add({ id, usage, choices: [choice] }) {
    this.#id = id;
    this.#usage = usage ?? this.#usage;
    this.#finishReason = choice?.finish_reason ?? this.#finishReason;
    const { content, reasoning_content: reasoning, tool_calls: calls } = choice?.delta ?? {};
    if (content || reasoning || calls) this.#firstTokenAt ??= performance.now();
    if (reasoning) {
      this.#part(".rs-reasoning").hidden = false;
      this.#part(".rs-reasoning p").append(reasoning);
    }
    if (content) this.#part(".rs-content").append(content);
    for (const { index, id, function: { name, arguments: text } } of calls ?? []) {
      const { element } = (this.#calls[index] ??= { id, element: append("tool-call", this.#part(".rs-calls")) });
      element.querySelector("code").append(name ?? "");
      element.querySelector("pre").append(text ?? "");
    }
  }

  end(error) {
    this.#element.removeAttribute("aria-busy");
    if (error) Object.assign(this.#part(".rs-note"), { hidden: false, textContent: error.message });
    const facts = [this.#finishReason ?? (error ? "failed" : "stopped")];
    if (this.#usage) facts.push(`${this.#usage.prompt_tokens} + ${this.#usage.completion_tokens} tokens`);
    if (this.#firstTokenAt) facts.push(`first token in ${Math.round(this.#firstTokenAt - this.#startedAt)} ms`);
    this.#part("footer").append(facts.join(" · "));
    if (this.#id && form.dataset.records) {
      const link = { href: `${form.dataset.records}${this.#id}/change/`, textContent: "record", target: "_blank" };
      this.#part("footer").append(" · ", Object.assign(document.createElement("a"), link, { className: "rs-link" }));
    }
    // A call that was cut short stays on the page, but cannot be answered.
    if (this.#finishReason !== "tool_calls") this.#calls = [];
    for (const { element } of this.#calls) element.querySelector("input").hidden = false;
  }

  get isEmpty() {
    return this.#firstTokenAt === undefined;
  }

  get message() {
    const calls = this.#calls.map(({ id, element }) => ({
      id,
      type: "function",
      function: { name: element.querySelector("code").textContent, arguments: element.querySelector("pre").textContent },
    }));
    return {
      role: "assistant",
      content: this.#part(".rs-content").textContent,
      reasoning_content: this.#part(".rs-reasoning p").textContent || undefined,
      tool_calls: calls.length ? calls : undefined,
    };
  }

  /** The results typed under its calls, as messages. */
  takeResults() {
    return this.#calls.splice(0).map(({ id, element }) => {
      const input = Object.assign(element.querySelector("input"), { readOnly: true, placeholder: "" });
      return { role: "tool", tool_call_id: id, content: input.value };
    });
  }

  #part(selector) {
    return this.#element.querySelector(selector);
  }
}

function buildRequest() {
  const number = ({ value }) => (value ? Number(value) : undefined);
  const system = fields.system.value.trim() ? [{ role: "system", content: fields.system.value }] : [];
  return {
    model: fields.model.value,
    messages: [...system, ...messages],
    temperature: number(fields.temperature),
    max_tokens: number(fields.max_tokens),
    tools: readTools(),
    stream_options: { include_usage: true },
  };
}

function readTools() {
  return fields.tools.value.trim() ? JSON.parse(fields.tools.value) : undefined;
}

function checkTools() {
  try {
    readTools();
    fields.tools.setCustomValidity("");
  } catch (error) {
    fields.tools.setCustomValidity(`This is not JSON. ${error.message}`);
  }
}

/** Follows the reply down, unless the reader has scrolled up. */
function keepingScroll(change) {
  // Once a frame: measuring lays the page out, and doing so for every chunk would starve the Stop button.
  if (!isScrollDue) {
    isScrollDue = true;
    const atBottom = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
    requestAnimationFrame(() => {
      isScrollDue = false;
      transcript.normalize();
      if (atBottom) transcript.scrollTop = transcript.scrollHeight;
    });
  }
  change();
}

function setStopper(controller) {
  stopper = controller;
  fields.send.hidden = Boolean(controller);
  fields.stop.hidden = !controller;
}

async function send() {
  messages.push(...(lastReply?.takeResults() ?? []));
  if (fields.message.value.trim()) {
    messages.push({ role: "user", content: fields.message.value });
    append("user-turn").append(fields.message.value);
    fields.message.value = "";
  }
  // After an error the last message is still unanswered, so sending nothing tries it again.
  if (!messages.length || messages.at(-1).role === "assistant") return;

  const reply = (lastReply = new Reply());
  transcript.scrollTop = transcript.scrollHeight;
  setStopper(new AbortController());
  let failure;
  try {
    for await (const chunk of russet.chat(buildRequest(), { signal: stopper.signal })) {
      keepingScroll(() => reply.add(chunk));
    }
  } catch (error) {
    failure = error;
  }
  keepingScroll(() => reply.end(failure));
  if (reply === lastReply && !reply.isEmpty) messages.push(reply.message);
  setStopper(undefined);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!stopper) send();
});
fields.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
fields.stop.addEventListener("click", () => stopper.abort());
fields.tools.addEventListener("input", checkTools);
fields.example.addEventListener("click", () => {
  fields.tools.value = JSON.stringify(EXAMPLE_TOOLS, null, 1);
  checkTools();
});
document.getElementById("clear").addEventListener("click", () => {
  stopper?.abort();
  transcript.replaceChildren();
  messages.length = 0;
  lastReply = undefined;
});
