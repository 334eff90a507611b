/** What every page loads. Each form also works without it. */

import { keepCurrent, patch, showConnected } from "./live";

const TYPING_PAUSE_MS = 300;
const COPIED_MS = 1500;

function previewWhileTyping(form: HTMLFormElement, address: string): void {
  let timer = 0;
  let request = new AbortController();

  async function preview(): Promise<void> {
    window.clearTimeout(timer);
    request.abort();
    request = new AbortController();
    const { signal } = request;
    const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    try {
      const response = await fetch(address, {
        method: "POST",
        body: new URLSearchParams(fields),
        signal,
      });
      if (response.redirected) return location.assign("/run");
      await patch(response);
      for (const field of form.querySelectorAll("[aria-describedby]")) {
        const fault = document.getElementById(`${field.id}-fault`);
        field.ariaInvalid = fault?.textContent ? "true" : null;
      }
      showConnected(true);
    } catch {
      if (signal.aborted) return;
      showConnected(false);
      timer = window.setTimeout(preview, 1000);
    }
  }

  form.addEventListener("input", () => {
    window.clearTimeout(timer);
    timer = window.setTimeout(preview, TYPING_PAUSE_MS);
  });
  form.addEventListener("submit", (event) => {
    // Each preview brings a new key, and the second click of a double click must not have one.
    window.clearTimeout(timer);
    request.abort();
    if (event.submitter?.getAttribute("formaction") !== address) return;
    // A new page would come back without the secrets that were typed.
    event.preventDefault();
    void preview();
  });
  window.addEventListener("pageshow", ({ persisted }) => persisted && preview());
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    document.getElementById("start")?.click();
  });
}

document.addEventListener("submit", (event) => {
  const question = (event.target as HTMLFormElement).dataset.confirm;
  if (question && !window.confirm(question)) event.preventDefault();
});

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLElement && target.matches("[data-copy]"))) return;
  await navigator.clipboard.writeText(target.previousElementSibling?.textContent ?? "");
  target.textContent = "Copied";
  window.setTimeout(() => target.replaceChildren("Copy"), COPIED_MS);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector<HTMLElement>("[role=search] input");
  const typing = (event.target as Element).matches("input, textarea, select");
  if (event.key !== "/" || typing || !search) return;
  event.preventDefault();
  search.focus();
});

const form = document.querySelector<HTMLFormElement>("form[data-preview]");
if (form?.dataset.preview) previewWhileTyping(form, form.dataset.preview);
keepCurrent();
