/** An xterm.js terminal in the console's colours. */

import { FitAddon } from "@xterm/addon-fit";
import { type ITerminalOptions, Terminal } from "@xterm/xterm";

const SCROLLBACK_LINES = 10_000;
/** The sequences that xterm.js carries out once for each of their count, which can be 2^31. */
const COUNTED_SEQUENCES = "bILMSTZ";
const LARGEST_COUNT = 1000;

const THEME = {
  background: "#0d0f13",
  foreground: "#dde1e8",
  red: "#ff7b72",
  green: "#5ccf8d",
  yellow: "#e8b755",
  blue: "#7fa3ff",
  magenta: "#d2a0ff",
  cyan: "#5fcfdb",
  brightBlack: "#8b94a5",
};

export class Screen {
  readonly terminal: Terminal;
  readonly fit = new FitAddon();

  constructor(element: HTMLElement, options: ITerminalOptions) {
    this.terminal = new Terminal({
      fontFamily: getComputedStyle(element).getPropertyValue("--mono"),
      fontSize: 13,
      lineHeight: 1.15,
      scrollback: SCROLLBACK_LINES,
      theme: THEME,
      // A host's text stays text: it cannot become a link.
      linkHandler: { activate: () => {} },
      ...options,
    });
    for (const final of COUNTED_SEQUENCES) {
      // True means that it has been dealt with, so it is dropped.
      this.terminal.parser.registerCsiHandler(
        { final },
        ([count]) => Number(count) > LARGEST_COUNT,
      );
    }
    this.terminal.loadAddon(this.fit);
    this.terminal.open(element.appendChild(document.createElement("div")));
  }

  /** Takes no input, and leaves all keys but those that scroll to the browser. */
  static readOnly(element: HTMLElement, options: ITerminalOptions = {}): Screen {
    const screen = new Screen(element, {
      disableStdin: true,
      cursorInactiveStyle: "none",
      ...options,
    });
    screen.terminal.attachCustomKeyEventHandler(({ key }) => key.startsWith("Page"));
    return screen;
  }

  /** Resolves once the text is in the terminal's buffer. */
  write(text: string): Promise<void> {
    return new Promise((resolve) => this.terminal.write(text, resolve));
  }

  note(text: string): Promise<void> {
    // CAN first, which ends any escape sequence that was cut in two.
    return this.write(`\x18\x1b[0m\r\n\x1b[33m[${text.replace(/\p{Cc}/gu, " ")}]\x1b[0m\r\n`);
  }
}
