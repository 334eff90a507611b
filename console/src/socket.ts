/** The browser's end of `server/console/task_socket.py`. It reconnects, and resumes by offset. */

const RETRY_MS = 1000;
const KEYS_AT_ONCE = 8192;

type Read = { type: "Read"; stdout: number; stderr: number };
type Request = Read | { type: "Keys"; data: string } | { type: "Size"; cols: number; rows: number };
type Piece = {
  type: "Piece";
  output: { stream: "stdout" | "stderr"; data: string }[];
  next: Read;
  skipped: number;
  behind: boolean;
  ended: boolean;
};
type Reply = Piece | { type: "Refusal"; message: string };

export interface Watcher {
  write(text: string, behind: boolean): Promise<void>;
  note(text: string): Promise<void>;
  opened?(): void;
}

export class TaskSocket {
  #socket: WebSocket;
  #next: Read = { type: "Read", stdout: 0, stderr: 0 };
  #over = false;
  // One for each stream, since a character may be split between two pieces.
  readonly #decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };

  constructor(
    readonly path: string,
    readonly watcher: Watcher,
  ) {
    this.#socket = this.#connect();
  }

  /** Dropped while disconnected: keys that arrive late could land in another program. */
  send(request: Request): void {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(request));
  }

  type(bytes: Uint8Array): void {
    for (let at = 0; at < bytes.length; at += KEYS_AT_ONCE) {
      const data = btoa(String.fromCharCode(...bytes.subarray(at, at + KEYS_AT_ONCE)));
      this.send({ type: "Keys", data });
    }
  }

  #connect(): WebSocket {
    const socket = new WebSocket(`wss://${location.host}${this.path}`);
    socket.onopen = () => {
      this.watcher.opened?.();
      this.send(this.#next);
    };
    socket.onmessage = ({ data }) => this.#receive(socket, JSON.parse(data));
    socket.onclose = () => {
      document.dispatchEvent(new Event("task-changed"));
      if (this.#over) return;
      window.setTimeout(() => {
        this.#socket = this.#connect();
      }, RETRY_MS);
    };
    return socket;
  }

  async #receive(socket: WebSocket, reply: Reply): Promise<void> {
    if (reply.type === "Refusal") {
      this.#over = true;
      return this.watcher.note(reply.message);
    }
    this.#next = reply.next;
    this.#over = reply.ended;
    const texts = reply.output.map(({ stream, data }) =>
      this.#decoders[stream].decode(bytesOf(atob(data)), { stream: true }),
    );
    if (texts.length) await this.watcher.write(texts.join(""), reply.behind);
    if (reply.skipped) {
      const size = `${(reply.skipped / 2 ** 20).toFixed(1)} MiB`;
      await this.watcher.note(`Skipped ${size}. The task's artifacts hold all of it.`);
    }
    if (reply.ended) socket.close();
    else if (socket === this.#socket) this.send(this.#next);
  }
}

/** Of a string that holds one byte in each character. */
export function bytesOf(binary: string): Uint8Array {
  return Uint8Array.from(binary, (character) => character.charCodeAt(0));
}
