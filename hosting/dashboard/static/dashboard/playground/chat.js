// The playground's conversation. Sending, editing and retrying are one act: cut the turns after some turn, and ask
// for a reply to those that remain.
import { Russet } from "../russet.js";
import { Draft } from "./draft.js";
import { buildRequest, settings } from "./settings.js";
import { Question, Reply } from "./turns.js";

const composer = document.getElementById("composer");
const transcript = document.getElementById("transcript");
const draft = new Draft(composer);
const russet = new Russet();
const turns = [];
let stopper;
let isDrawDue = false;

const actions = {
  mayAsk: () => settings.reportValidity(),
  onEdit: replyTo,
  onResults: replyTo,
  onRetry: (reply) => replyTo(turns[turns.indexOf(reply) - 1]),
  onRemove(question) {
    const start = turns.indexOf(question);
    const next = turns.findIndex((turn, index) => index > start && turn instanceof Question);
    remove(start, next < 0 ? Infinity : next - start);
    draft.focus();
  },
};

function add(turn) {
  turns.push(turn);
  transcript.append(turn.element);
  numberTurns();
  return turn;
}

function remove(start, count = Infinity) {
  if (count === Infinity) stopper?.abort();
  for (const { element } of turns.splice(start, count)) element.remove();
  numberTurns();
}

/** So that a screen reader can tell one turn's buttons from another's. */
function numberTurns() {
  for (const [index, { element }] of turns.entries()) {
    for (const button of element.querySelectorAll("[data-name]")) button.ariaLabel = `${button.dataset.name} turn ${index + 1}`;
  }
}

async function send() {
  const content = await draft.read();
  if (stopper || !settings.reportValidity()) return;
  const last = turns.at(-1);
  // An empty result beside other text is more often forgotten than meant.
  if (last?.hasCalls && (content || last.hasResults) && last.askForResult()) return;
  if (content) {
    if (last?.isEmpty) turns.at(-2).isLeftOut = true;
    draft.write();
    replyTo(add(new Question(content, actions)));
  } else if (last?.isEmpty) {
    actions.onRetry(last);
  } else if (last?.hasCalls) {
    replyTo(last);
  }
}

async function replyTo(turn) {
  if (!settings.reportValidity()) return;
  remove(turns.indexOf(turn) + 1);
  turn.isLeftOut = false;
  const request = buildRequest(turns.flatMap(({ messages }) => messages));
  const reply = add(new Reply(actions));
  const own = new AbortController();
  setStopper(own);
  draft.focus();
  transcript.scrollTop = transcript.scrollHeight;
  let failure;
  try {
    for await (const chunk of russet.chat(request, { signal: own.signal })) {
      reply.add(chunk);
      drawSoon(reply);
    }
  } catch (error) {
    failure = error;
  }
  keepingScroll(() => reply.end(failure, transcript.dataset.records));
  if (stopper === own) setStopper(undefined);
  if (reply.unanswered && composer.contains(document.activeElement) && !(await draft.read())) reply.unanswered.focus();
}

/** Once a frame: drawing and measuring for every chunk would starve the Stop button. */
function drawSoon(reply) {
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    keepingScroll(() => reply.draw());
  });
}

/** Follows the reply down, unless the reader has scrolled up. */
function keepingScroll(change) {
  const atBottom = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
  change();
  if (atBottom) transcript.scrollTop = transcript.scrollHeight;
}

function setStopper(controller) {
  const { send, stop } = composer.elements;
  if (document.activeElement === stop) draft.focus();
  stopper = controller;
  send.hidden = Boolean(controller);
  stop.hidden = !controller;
}

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
composer.elements.stop.addEventListener("click", () => {
  stopper.abort();
  draft.focus();
});
document.getElementById("clear").addEventListener("click", () => {
  remove(0);
  draft.focus();
});
