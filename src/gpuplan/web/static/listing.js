// The added files, each with what it holds and what uses it. One that nothing uses says so.

import { byId, element, save } from "./common.js";
import { choicesFor, place, removeFile, stopUsing, usersOf } from "./placing.js";
import { lastPart, standsFor } from "./plan.js";

const stepOf = (file) => (["load_tests", "metrics", "model"].includes(file.kind) ? "servers" : "traffic");

export const isLost = (work, file) => work.uploads.some(([name, blob]) => !blob && standsFor(name, file));
export const unusedFiles = ({ now }) => (now.asText ? [] : now.files.filter((file) => !usersOf(now.plan, file).length));

// `rebuilt(label, focusId, remarks)` follows each change.
export function drawFiles(work, rebuilt) {
  const unused = unusedFiles(work);
  for (const step of ["traffic", "servers"]) {
    const files = work.now.files.filter((file) => stepOf(file) === step);
    const done = (label, remarks) => rebuilt(label, document.querySelector(".choices button") && unusedFiles(work).length ? "question" : `add-${step}`, remarks);
    byId(`${step}-files`).replaceChildren(...files.map((file) => fileRow(work, file, unused.includes(file), done)));
  }
  document.querySelector(".choices button")?.setAttribute("id", "question");
}

function fileRow(work, file, isUnused, done) {
  const { now } = work;
  const { name, kind, summary, warnings } = file;
  const blob = work.uploads.find(([upload]) => upload === name)?.[1];
  const action = (label, onclick) => element("button", { type: "button", class: "quiet", "aria-label": `${label} ${name}`, onclick }, label);
  const remove = () => {
    if (!now.asText) stopUsing(now, name);
    removeFile(now, name);
    done(`removing ${name}`);
  };
  const choice = ([label, change]) => {
    const onclick = () => {
      const remarks = new Set();
      change((remark) => remarks.add(remark));
      place(now, (remark) => remarks.add(remark));
      done(`placing ${name}`, [...remarks]);
    };
    return element("button", { type: "button", onclick }, label);
  };
  const choices = isUnused ? choicesFor(now, file).map(choice) : [];
  const users = now.asText ? [] : usersOf(now.plan, file);
  return element("li", { class: isUnused && "unused" },
    element("div", { class: "title" }, element("b", {}, name), blob && action("Download", () => save(blob, lastPart(name))), action("Remove", remove)),
    element("p", { class: kind === "unknown" && isUnused ? "error" : "note" }, kind === "unknown" && "Not recognised as it is. ", summary),
    warnings.map(({ message }) => element("p", { class: "note" }, `Note: ${message}`)),
    isLost(work, file) && element("p", { class: "error" }, "The browser could not keep this file. Add it again."),
    users.length && element("p", {}, `Used for ${users.join(" and ")}.`),
    isUnused && element("p", { class: "error" }, choices.length ? "Not used yet. Where does it belong?" : "Not used."),
    choices.length && element("div", { class: "buttons choices", role: "group", "aria-label": `Where ${name} belongs` }, choices));
}
