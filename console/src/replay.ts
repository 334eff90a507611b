/** Plays an asciicast (version 2). */

import { Screen } from "./screen";

const MAX_BYTES = 16 * 2 ** 20;
const LONGEST_PAUSE_SECONDS = 2;
const FRAME_MS = 30;

type Step = [seconds: number, kind: string, data: string];
type Recording = { width: number; height: number; steps: Step[]; cut: boolean };

async function load(address: string): Promise<Recording> {
  const response = await fetch(address, { headers: { Range: `bytes=0-${MAX_BYTES - 1}` } });
  if (!response.ok) throw new Error(response.statusText);
  // What follows the last newline is empty, or a line that was cut.
  const [header = "", ...lines] = (await response.text()).split("\n").slice(0, -1);
  let recorded = 0;
  let played = 0;
  const steps = lines.map((line): Step => {
    const [seconds, kind, data]: Step = JSON.parse(line);
    played += Math.min(seconds - recorded, LONGEST_PAUSE_SECONDS);
    recorded = seconds;
    return [played, kind, data];
  });
  const { width, height } = JSON.parse(header);
  return { width, height, steps, cut: response.headers.get("Content-Length") === `${MAX_BYTES}` };
}

function control<T extends HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

function minutes(seconds: number): string {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

/** The sizes come from a host, and a terminal takes memory for every cell. */
function cells(count: unknown): number {
  return Math.min(Math.max(Math.floor(Number(count)) || 1, 2), 500);
}

export async function replay(element: HTMLElement, address: string): Promise<void> {
  const screen = Screen.readOnly(element);
  const play = control<HTMLButtonElement>("play");
  const position = control<HTMLInputElement>("position");
  const clock = control("clock");
  const recording = await load(address).catch(() => null);
  if (!recording) {
    clock.textContent = "";
    return screen.note("The recording could not be read.");
  }
  const { width, height, steps, cut } = recording;
  const length = steps.at(-1)?.[0] ?? 0;
  let now = 0;
  let shown = Number.POSITIVE_INFINITY;
  let playing = true;

  async function draw(): Promise<void> {
    const until = now;
    if (shown > 0 && (steps[shown - 1]?.[0] ?? Number.POSITIVE_INFINITY) > until) {
      screen.terminal.reset();
      screen.terminal.resize(cells(width), cells(height));
      shown = 0;
    }
    let text = "";
    for (let step = steps[shown]; step && step[0] <= until; step = steps[++shown]) {
      const [, kind, data] = step;
      if (kind === "o") text += data;
      if (kind !== "r") continue;
      await screen.write(text);
      text = "";
      const [cols, rows] = data.split("x");
      screen.terminal.resize(cells(cols), cells(rows));
    }
    if (text) await screen.write(text);
  }

  position.max = String(length);
  play.disabled = position.disabled = false;
  position.oninput = () => {
    now = Math.min(position.valueAsNumber, length);
  };
  play.onclick = () => {
    if (now >= length) now = 0;
    playing = !playing;
  };
  for (let before = performance.now(); ; ) {
    await draw();
    position.valueAsNumber = now;
    clock.textContent = `${minutes(now)} / ${minutes(length)}${cut ? " (the first 16 MiB)" : ""}`;
    playing &&= shown < steps.length || now < length;
    play.textContent = playing ? "Pause" : "Play";
    await new Promise((resolve) => window.setTimeout(resolve, FRAME_MS));
    const seconds = (performance.now() - before) / 1000;
    before = performance.now();
    const speed = Number(control<HTMLSelectElement>("speed").value);
    if (playing) now = Math.min(now + seconds * speed, length);
  }
}
