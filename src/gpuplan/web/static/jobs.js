// Sending files to the server, and following the job that it makes of them.

import { Refused, byId, send } from "./common.js";

export const settings = JSON.parse(byId("planner").dataset.settings);
export class Stopped extends Error {}
let stopped = false;

export const stop = () => (stopped = true);
export const forget = (id) => id && send(`/api/jobs/${id}`, { method: "DELETE" }).catch(() => {});

export function posted(pairs, fields = {}) {
  if (pairs.reduce((sum, [, file]) => sum + file.size + 300, 0) > settings.limitBytes) {
    throw new Refused([{ message: settings.tooLarge }]);
  }
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value !== undefined) body.append(name, value === "" ? "\n" : value);
  for (const [name, file] of pairs) body.append("files", file, name);
  return { method: "POST", body };
}

export async function follow(started) {
  const [stage, bar] = [byId("stage"), byId("share")];
  stopped = false;
  stage.textContent = "Sending the files";
  bar.removeAttribute("value");
  byId("progress").hidden = false;
  try {
    let job = await started;
    for (let wait_ms = 30; job.state === "running"; wait_ms = Math.min(1.3 * wait_ms, 200)) {
      if (stage.textContent !== job.stage) stage.textContent = job.stage;
      if (job.share === null) bar.removeAttribute("value");
      else bar.value = job.share;
      await new Promise((resume) => setTimeout(resume, wait_ms));
      if (stopped) {
        await forget(job.id);
        throw new Stopped();
      }
      job = await send(`/api/jobs/${job.id}`);
    }
    return job;
  } finally {
    if (document.activeElement === byId("stop")) byId("decide").focus();
    byId("progress").hidden = true;
  }
}
