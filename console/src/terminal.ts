/** What the pages with a terminal load: a task's output, a shell, or a recording. */

import "@xterm/xterm/css/xterm.css";
import { replay } from "./replay";
import { Screen } from "./screen";
import { bytesOf, TaskSocket } from "./socket";

const OUTPUT_ROWS = 28;

/** Hidden until there is output, and then only as tall as that needs. */
function showOutput(element: HTMLElement, path: string): void {
  let screen: Screen | undefined;

  function layOut(): void {
    if (!screen) return;
    const { terminal, fit } = screen;
    terminal.resize(fit.proposeDimensions()?.cols || terminal.cols, OUTPUT_ROWS);
    // Unused rows are cut off and not removed, since a program may yet draw on them.
    const used = terminal.buffer.active.baseY ? OUTPUT_ROWS : lastUsedRow(screen) + 1;
    const frame = element.firstElementChild as HTMLElement;
    frame.style.height = `${((terminal.element?.offsetHeight ?? 0) * used) / OUTPUT_ROWS}px`;
    frame.style.overflow = "clip";
  }

  async function show(write: (screen: Screen) => Promise<void>): Promise<void> {
    element.hidden = false;
    screen ??= Screen.readOnly(element, { convertEol: true, reflowCursorLine: true });
    layOut();
    await write(screen);
    layOut();
  }

  window.addEventListener("resize", layOut);
  new TaskSocket(path, {
    write: (text) => show((each) => each.write(text)),
    note: (text) => show((each) => each.note(text)),
  });
}

function lastUsedRow({ terminal }: Screen): number {
  let row = terminal.rows - 1;
  while (row > 0 && !terminal.buffer.active.getLine(row)?.translateToString(true)) row--;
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
