// A decision on show: its summary, its reasons, its slider and its downloads.

import { byId, element, latest, save, send } from "./common.js";

let shown; // the job's id

export const shownId = () => shown;

// With no job, there is no answer.
export function showDecision(job) {
  shown = job?.id;
  const parts = Object.assign(element("template"), { innerHTML: job?.display ?? "" }).content;
  for (const id of ["gist", "answer", "decision"]) byId(id).replaceChildren(...(parts.getElementById(id)?.childNodes ?? []));
  byId("held")?.addEventListener("input", latest(tryFleet));
  byId("saving").replaceChildren();
  byId("panel").scrollTop = 0;
  for (const each of document.querySelectorAll("[data-answered]")) each.hidden = String(Boolean(job)) !== each.dataset.answered;
}

async function tryFleet() {
  const job = shown;
  try {
    const tried = await send(`/api/jobs/${job}/fleet?gpus=${byId("held").value}`);
    if (job !== shown) return;
    byId("tried").textContent = tried.summary;
    byId("fleet").innerHTML = tried.display;
  } catch (error) {
    if (job === shown) byId("tried").textContent = error.message;
  }
}

byId("downloads").addEventListener("click", async ({ target }) => {
  const format = target.closest("button")?.dataset.format;
  if (!format) return;
  byId("saving").replaceChildren(element("progress", { "aria-label": "Writing the file" }));
  try {
    const reply = await send(`/api/jobs/${shown}/download?format=${format}`);
    const [, download] = reply.headers.get("Content-Disposition").match(/"(.*)"/);
    save(await reply.blob(), download);
    byId("saving").replaceChildren();
  } catch (error) {
    byId("saving").replaceChildren(element("p", { class: "error", role: "alert" }, error.message));
  }
});
