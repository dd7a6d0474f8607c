// Streams chat completions from Russet over one websocket. No dependencies.
//
//   const russet = new Russet({ url: "https://llm.example.com", token: fetchTokenFromYourBackend });
//   for await (const chunk of russet.chat({ model, messages })) show(chunk.choices[0]?.delta.content ?? "");

/** OpenAI's error object, or code "connection_lost" or "token_unavailable". */
export class RussetError extends Error {
  constructor({ message, type, code, param }) {
    super(message);
    Object.assign(this, { name: "RussetError", type, code, param });
  }
}

const lost = (message) => ({ message, type: "connection_error", code: "connection_lost" });
const noToken = (message) => ({ message, type: "authentication_error", code: "token_unavailable" });
// What a subprotocol's name may hold.
const isToken = (value) => typeof value === "string" && /^[\w!#$%&'*+.^`|~-]+$/.test(value.trim());

export class Russet {
  #url;
  #token;
  #connectTimeout;
  #connection;

  /**
   * @param {object} [options]
   * @param {string} [options.url] Russet's address. Default: this page's.
   * @param {string | (({ signal }) => Promise<string>)} [options.token] A browser token, or a function that gets one,
   *   which is called again when the token lapses. Without it, the session cookie is used.
   * @param {number} [options.connectTimeout] Milliseconds in which to get a token and connect.
   */
  constructor({ url = location.origin, token, connectTimeout = 15_000 } = {}) {
    this.#url = new URL("/v1/chat/completions", url).href.replace(/^http/, "ws");
    this.#token = token;
    this.#connectTimeout = connectTimeout;
  }

  /**
   * Yields a reply's chunks. Aborting `signal`, or leaving the loop, stops the generation without an error.
   * Several replies may stream at once.
   */
  async *chat(request, { signal } = {}) {
    let mayRetry = true;
    while (!signal?.aborted) {
      if (!this.#connection?.isUsable) this.#connection = new Connection(this.#url, this.#token, this.#connectTimeout);
      const connection = this.#connection;
      try {
        for await (const chunk of connection.stream(request, signal)) {
          mayRetry = false;
          yield chunk;
        }
        return;
      } catch (error) {
        if (error.code !== "invalid_api_key") throw error;
        connection.retire();
        if (!mayRetry || typeof this.#token !== "function") throw error;
        mayRetry = false;
      }
    }
  }

  /** Closes the socket once the replies under way have ended. */
  close() {
    this.#connection?.retire();
  }
}

/** Whatever befalls a stream comes to its inbox as a frame, so that it never waits for anything that abort cannot end. */
class Connection {
  isUsable = true;
  #socket;
  #closer = new AbortController();
  #timer;
  #inboxes = new Map();
  #unread = [];
  #streamCount = 0;

  constructor(url, token, timeout) {
    this.#timer = setTimeout(() => {
      const late = this.#socket ? lost("Russet did not answer") : noToken("The `token` function did not answer");
      this.#fail(new RussetError({ ...late, message: `${late.message} within ${timeout / 1000} s.` }));
    }, timeout);
    this.#open(url, token).catch((error) => this.#fail(error));
  }

  async *stream(request, signal) {
    const id = String(++this.#streamCount);
    const frames = new ReadableStream({ start: (inbox) => this.#inboxes.set(id, inbox) }).getReader();
    const abort = () => this.#inboxes.get(id).enqueue({ type: "aborted" });
    let mayBeRunning = false;
    signal?.addEventListener("abort", abort);
    if (this.#isOpen) this.#inboxes.get(id).enqueue({ type: "opened" });
    try {
      while (true) {
        const { value: frame } = await frames.read();
        if (frame.type === "done") mayBeRunning = false;
        if (frame.type === "done" || signal?.aborted) return;
        if (frame.type === "failed") throw frame.error;
        if (frame.type === "error") throw new RussetError(frame.error);
        if (frame.type === "chunk") yield frame.chunk;
        if (frame.type === "opened") {
          this.#send({ type: "create", stream_id: id, request });
          this.#send({ type: "ping", stream_id: id }); // Frames are read in order, so the pong is a receipt.
          this.#unread.push(id);
          mayBeRunning = true;
        }
      }
    } finally {
      if (mayBeRunning) this.#send({ type: "cancel", stream_id: id });
      signal?.removeEventListener("abort", abort);
      this.#inboxes.delete(id);
      // Once someone has given up waiting for it to open, the next request starts afresh.
      if (!this.isUsable || !this.#isOpen) this.retire();
    }
  }

  /** Takes no more streams, and closes after the last. */
  retire() {
    this.isUsable = false;
    if (this.#inboxes.size > 0) return;
    clearTimeout(this.#timer);
    this.#closer.abort();
    this.#socket?.close();
  }

  get #isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  async #open(url, token) {
    const { signal } = this.#closer;
    const secret = typeof token === "function" ? await token({ signal }) : token;
    if (signal.aborted) return;
    if (token && !isToken(secret)) {
      throw new RussetError(noToken("`token` gave no token. It must give the `token` of the answer to POST /v1/tokens."));
    }
    // A subprotocol keeps the token out of the URL, and so out of logs.
    this.#socket = new WebSocket(url, token ? ["russet", `russet.token.${secret.trim()}`] : []);
    let trouble = "Cannot connect to Russet. It is away, or the token or sign-in is not valid.";
    this.#socket.onmessage = ({ data }) => this.#deliver(JSON.parse(data));
    this.#socket.onclose = () => this.#fail(new RussetError(lost(trouble)));
    this.#socket.onopen = () => {
      clearTimeout(this.#timer);
      trouble = "The connection to Russet was lost.";
      for (const inbox of this.#inboxes.values()) inbox.enqueue({ type: "opened" });
    };
  }

  #fail(error) {
    for (const inbox of this.#inboxes.values()) inbox.enqueue({ type: "failed", error });
    this.retire();
  }

  #deliver(frame) {
    if (frame.type === "pong") this.#unread.shift();
    // An error without an id is about a request that the server could not read: the first without a receipt.
    else this.#inboxes.get(frame.stream_id ?? this.#unread[0])?.enqueue(frame);
  }

  #send(frame) {
    if (this.#isOpen) this.#socket.send(JSON.stringify(frame));
  }
}
