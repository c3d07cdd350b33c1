// Sends the form to the API as it is typed in, and keeps it in the address.

import { Refused, byId, element, latest, save, send } from "./common.js";
import { textOf } from "./files.js";

const PASTED = "pasted"; // the model's name while it is the config on this page
const BLINK_MS = 150; // an answer that comes sooner replaces the last one without a flicker
const [form, config, shown] = [byId("form"), byId("config"), byId("answer")];
let plan = null; // the text of the one that was decided
let edits = 0;
let waiting = null; // the timer that takes the last answer away

const isPasted = () => byId("model")?.value === PASTED;
const sentence = (text) => text.replace(/^\w(?=[a-z]* )/, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");

function address() {
  for (const field of form.querySelectorAll("[data-needs]")) {
    field.hidden = String(Boolean(byId(field.dataset.needs).value)) !== field.dataset.filled;
    field.querySelector("[name]").disabled = field.hidden;
  }
  return `?${new URLSearchParams(new FormData(form))}`;
}

function markInvalid(field, message) {
  const note = byId(`${field}-error`);
  byId(field).setAttribute("aria-invalid", "true");
  note.textContent += (note.textContent ? "\n" : "") + message;
}

function show(markup, decided = null) {
  clearTimeout(waiting);
  [plan, waiting, shown.ariaBusy, shown.style.minHeight] = [decided, null, null, ""];
  shown.innerHTML = markup;
  byId("plan-buttons")?.toggleAttribute("hidden", !plan);
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  for (const note of form.querySelectorAll(".error")) note.textContent = "";
  const doubts = shown.querySelectorAll("[data-field]");
  for (const doubt of doubts) markInvalid(doubt.dataset.field, doubt.lastChild.textContent);
  const verdict = shown.querySelector(".verdict")?.textContent ?? "";
  byId("brief").textContent = doubts.length ? `Check the marked field. ${verdict}` : verdict;
}

function showErrors(errors) {
  show('<p class="verdict">No answer</p>');
  for (const { field, message } of errors) {
    const [note, text] = [byId(`${field}-error`), sentence(message)];
    if (note) markInvalid(field, text);
    if (field === "config") byId("own-model").open = true;
    const link = note && [element("a", { href: `#${field}` }, `Check ${byId(field).dataset.called}`), ": "];
    shown.append(element("p", { class: "caution" }, link, text));
  }
  byId("brief").textContent = `No answer. ${shown.children[1].textContent}`;
}

const ask = latest(async () => {
  const [asked, body] = [edits, isPasted() ? new FormData() : undefined];
  body?.append("config", config.value);
  try {
    const result = await send(`/api${form.dataset.page}/form${address()}`, { method: "POST", body });
    if (asked === edits) show(result.display, result.plan);
  } catch (error) {
    if (asked === edits) showErrors(error instanceof Refused ? error.errors : [error]);
  }
});

// An answer to other figures must not stay on show, and nor must a link to them.
function changed() {
  [plan, edits, shown.ariaBusy] = [null, edits + 1, "true"];
  byId("done").textContent = "";
  byId("link").parentElement.hidden = true;
  if (config) byId("own-model").open = isPasted();
  waiting ??= setTimeout(() => {
    const height = `${shown.offsetHeight}px`;
    show('<p class="verdict">Working it out…</p>');
    [shown.ariaBusy, shown.style.minHeight] = ["true", height];
  }, BLINK_MS);
  ask();
}

// The config is kept with this entry of the tab's history, so a reload has it and a link does not.
function keep(how) {
  history[how]({ config: config?.value }, "", form.dataset.page + address());
}

function edited(target) {
  if (target === config) byId("model").value = PASTED;
  changed();
  keep("replaceState");
}

function restore() {
  if (config) config.value = history.state?.config ?? "";
  changed();
}

form.addEventListener("input", ({ target }) => target.type === "file" || edited(target));
form.addEventListener("submit", (event) => event.preventDefault());
shown.addEventListener("click", (event) => {
  const field = event.target.hash && byId(event.target.hash.slice(1));
  if (!field) return;
  event.preventDefault();
  field.focus();
});
byId("config-file")?.addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  const fault = !file.size ? "is empty" : file.size > 1e6 && "is over 1 MB";
  const text = fault || (await textOf(file));
  target.value = "";
  if (fault) {
    edits += 1;
    return showErrors([{ field: "config", message: `${file.name} ${fault}; choose the model's config.json` }]);
  }
  config.value = text;
  edited(config);
});

byId("reset-form").addEventListener("click", () => {
  for (const control of form.querySelectorAll("[data-example]")) control.value = control.dataset.example;
  keep("pushState");
  changed();
  byId("done").textContent = "The example is back. Your browser's Back button restores your figures.";
});
addEventListener("popstate", () => location.reload());

byId("copy-link").addEventListener("click", async () => {
  const link = Object.assign(byId("link"), { value: location.origin + form.dataset.page + address() });
  const notes = ["The link is copied."];
  try {
    await navigator.clipboard.writeText(link.value);
  } catch {
    // A browser gives no clipboard to a page that another machine serves without encryption.
    notes[0] = "Copy the link below.";
    link.parentElement.hidden = false;
    link.focus();
    link.select();
  }
  if (isPasted()) notes.push("It cannot carry your config.json, so send that file with it.");
  if (/^(127\.|localhost$|\[::1\])/.test(location.hostname)) notes.push("It opens only on a machine that runs gpuplan serve.");
  byId("done").textContent = notes.join(" ");
});

const files = () => ({ ...(isPasted() && { "your-model.json": config.value }), "plan.yaml": plan });
byId("save-plan")?.addEventListener("click", () => {
  for (const [name, text] of Object.entries(plan ? files() : {})) save(new Blob([text]), name);
});
byId("to-planner")?.addEventListener("click", () => {
  if (!plan) return;
  sessionStorage.setItem("advised", JSON.stringify(files()));
  location.assign("/planner");
});
restore();
