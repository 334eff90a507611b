/** Keeps a page current by fetching it again and patching its `data-live` parts. */

import { Idiomorph } from "idiomorph";

const RETRY_MS = 1000;
const PATIENCE_MS = 10_000;
/** A page that is costly to make is asked for less often. */
const REST_PER_WORK = 4;

let timer = 0;
let latest = 0;

export async function patch(response: Response): Promise<void> {
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const current = document.getElementById(part.id);
    if (current && !current.isEqualNode(part)) {
      Idiomorph.morph(current, part, { callbacks: { beforeAttributeUpdated: isServersToChange } });
    }
  }
  document.body.dataset.refresh = fresh.body.dataset.refresh ?? "";
}

/** What the user has unfolded or typed stays. */
function isServersToChange(name: string, element: Element): boolean {
  return name !== "open" && !(name === "value" && element.matches("input:not([type=hidden])"));
}

export function showConnected(connected: boolean): void {
  document.getElementById("disconnected")?.toggleAttribute("hidden", connected);
}

export function keepCurrent(): void {
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("task-changed", refresh);
  refreshLater(0);
}

function refreshLater(atLeast: number): void {
  const wanted = Number(document.body.dataset.refresh) * 1000;
  if (wanted) timer = window.setTimeout(refresh, Math.max(wanted, atLeast));
}

async function refresh(): Promise<void> {
  window.clearTimeout(timer);
  if (document.hidden || !document.body.dataset.refresh) return;
  const mine = ++latest;
  const started = performance.now();
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (mine !== latest) return;
    if (response.status >= 500) throw new Error(response.statusText);
    // Signed out, or no longer allowed: the page that says so takes this one's place.
    if (response.redirected || !response.ok) return location.reload();
    await patch(response);
    showConnected(true);
    refreshLater((performance.now() - started) * REST_PER_WORK);
  } catch {
    if (mine !== latest) return;
    showConnected(false);
    timer = window.setTimeout(refresh, RETRY_MS);
  }
}
