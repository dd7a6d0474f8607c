// Streams chat completions from Russet over one websocket. No dependencies.
//
//   const russet = new Russet({ url: "https://llm.example.com", token: fetchTokenFromYourBackend });
//   for await (const chunk of russet.chat({ model, messages })) show(chunk.choices[0]?.delta.content ?? "");

/** OpenAI's error object, or code "connection_lost". */
export class RussetError extends Error {
  constructor({ message, type, code, param }) {
    super(message);
    Object.assign(this, { name: "RussetError", type, code, param });
  }
}

const lost = (message) => ({ message, type: "connection_error", code: "connection_lost" });

export class Russet {
  #url;
  #token;
  #connection;

  /**
   * @param {object} [options]
   * @param {string} [options.url] Russet's address. Default: this page's.
   * @param {string | (() => Promise<string>)} [options.token] A browser token, or a function that gets one,
   *   which is called again when the token lapses. Without it, the session cookie is used.
   */
  constructor({ url = location.origin, token } = {}) {
    this.#url = new URL("/v1/chat/completions", url).href.replace(/^http/, "ws");
    this.#token = token;
  }

  /**
   * Yields a reply's chunks. Aborting `signal`, or leaving the loop, stops the generation without an error.
   * Several replies may stream at once.
   */
  async *chat(request, { signal } = {}) {
    let mayRetry = true;
    while (true) {
      if (!this.#connection?.isUsable) this.#connection = new Connection(this.#url, this.#token);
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

class Connection {
  isUsable = true;
  #opening;
  #socket;
  #inboxes = new Map();
  #unread = [];
  #streamCount = 0;

  constructor(url, token) {
    this.#opening = this.#open(url, token).catch((error) => {
      this.isUsable = false;
      throw error;
    });
  }

  async *stream(request, signal) {
    const id = String(++this.#streamCount);
    const frames = new ReadableStream({ start: (inbox) => this.#inboxes.set(id, inbox) }).getReader();
    const abort = () => this.#inboxes.get(id).enqueue({ type: "aborted" });
    let mayBeRunning = false;
    signal?.addEventListener("abort", abort);
    try {
      await this.#opening;
      if (signal?.aborted) return;
      this.#send({ type: "create", stream_id: id, request });
      this.#send({ type: "ping", stream_id: id }); // Frames are read in order, so the pong is a receipt.
      this.#unread.push(id);
      mayBeRunning = true;
      while (mayBeRunning && !signal?.aborted) {
        const { value: frame } = await frames.read();
        mayBeRunning = frame.type !== "done";
        if (frame.type === "chunk") yield frame.chunk;
        if (frame.type === "error") throw new RussetError(frame.error);
      }
    } finally {
      if (mayBeRunning) this.#send({ type: "cancel", stream_id: id });
      signal?.removeEventListener("abort", abort);
      this.#inboxes.delete(id);
      if (!this.isUsable) this.retire();
    }
  }

  /** Takes no more streams, and closes after the last. */
  retire() {
    this.isUsable = false;
    if (this.#inboxes.size === 0) this.#socket?.close();
  }

  async #open(url, token) {
    const secret = typeof token === "function" ? await token() : token;
    // A subprotocol keeps the token out of the URL, and so out of logs.
    this.#socket = new WebSocket(url, secret ? ["russet", `russet.token.${secret}`] : []);
    this.#socket.onmessage = ({ data }) => this.#deliver(JSON.parse(data));
    await new Promise((resolve, reject) => {
      this.#socket.onopen = resolve;
      this.#socket.onclose = () => {
        this.isUsable = false;
        reject(new RussetError(lost("Cannot connect to Russet. It is away, or the token or sign-in is not valid.")));
        const error = lost("The connection to Russet was lost.");
        for (const inbox of this.#inboxes.values()) inbox.enqueue({ type: "error", error });
      };
    });
  }

  #deliver(frame) {
    if (frame.type === "pong") this.#unread.shift();
    // An error without an id is about a request that the server could not read: the first without a receipt.
    else this.#inboxes.get(frame.stream_id ?? this.#unread[0])?.enqueue(frame);
  }

  #send(frame) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(frame));
  }
}
