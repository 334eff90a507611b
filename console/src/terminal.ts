/** What the pages with a terminal load: a task's output, a shell, or a recording. */

import "@xterm/xterm/css/xterm.css";
import { replay } from "./replay";
import { Screen } from "./screen";
import { bytesOf, TaskSocket } from "./socket";

const MOST_OUTPUT_ROWS = 28;

/** Hidden until there is output, and then only as tall as that needs. */
function showOutput(element: HTMLElement, path: string): void {
  let screen: Screen | undefined;

  function resize(rows: number): void {
    screen?.terminal.resize(screen.fit.proposeDimensions()?.cols || 80, rows);
  }

  async function show(write: (screen: Screen) => Promise<void>): Promise<void> {
    element.hidden = false;
    screen ??= Screen.readOnly(element, { convertEol: true });
    resize(MOST_OUTPUT_ROWS);
    await write(screen);
    const { baseY, cursorX, cursorY } = screen.terminal.buffer.active;
    // The rows past the cursor's are kept, and only hidden, for programs that draw on them.
    const used = baseY ? MOST_OUTPUT_ROWS : lastUsedRow(screen, cursorX ? cursorY : 0) + 1;
    const frame = element.firstElementChild as HTMLElement;
    const height = screen.terminal.element?.offsetHeight ?? 0;
    frame.style.height = `${(height * used) / MOST_OUTPUT_ROWS}px`;
    frame.style.overflow = "clip";
  }

  new ResizeObserver(() => resize(MOST_OUTPUT_ROWS)).observe(element);
  new TaskSocket(path, {
    write: (text) => show((each) => each.write(text)),
    note: (text) => show((each) => each.note(text)),
  });
}

function lastUsedRow({ terminal }: Screen, least: number): number {
  let row = terminal.rows - 1;
  while (row > least && !terminal.buffer.active.getLine(row)?.translateToString(true)) row--;
  return row;
}

function attach(element: HTMLElement, path: string): void {
  const screen = new Screen(element, { cursorBlink: true });
  const { terminal } = screen;
  // A terminal answers some of what it is shown. Old output must not be answered again.
  let catchingUp = location.hash !== "#new";
  let muted = false;
  history.replaceState(null, "", location.pathname);

  const sendSize = () => socket.send({ type: "Size", cols: terminal.cols, rows: terminal.rows });
  const socket = new TaskSocket(path, {
    opened: sendSize,
    note: (text) => screen.note(text),
    async write(text, behind) {
      muted = catchingUp;
      await screen.write(text);
      muted = false;
      catchingUp &&= behind;
    },
  });
  terminal.onData((text) => muted || socket.type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => socket.type(bytesOf(text)));
  terminal.onResize(sendSize);
  terminal.attachCustomKeyEventHandler((event) => {
    if (!(event.ctrlKey && event.key === ".")) return true;
    document.querySelector<HTMLElement>("#status .row a")?.focus();
    return false;
  });
  screen.fit.fit();
  new ResizeObserver(() => screen.fit.fit()).observe(element);
  terminal.focus();
}

/** So that the shell has the right size before its first prompt. */
function measure(element: HTMLElement): void {
  const { fit } = Screen.readOnly(element);
  element.inert = true;
  new ResizeObserver(() => {
    for (const [name, count] of Object.entries(fit.proposeDimensions() ?? {})) {
      document.querySelector(`input[name=${name}]`)?.setAttribute("value", String(count));
    }
  }).observe(element);
}

for (const element of document.querySelectorAll<HTMLElement>(".screen")) {
  const { output, terminal, replay: recording } = element.dataset;
  if (output) showOutput(element, output);
  else if (terminal) attach(element, terminal);
  else if (recording) void replay(element, recording);
  else measure(element);
}
