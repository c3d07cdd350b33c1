// The planner page: what each button does. The files stay in the browser, and go with each request.

import { addFiles, readPlan } from "./adding.js";
import { Refused, byId, element, send } from "./common.js";
import { chosen, dropped } from "./files.js";
import { PlanForm } from "./form.js";
import { Stopped, follow, forget, posted, settings, stop } from "./jobs.js";
import { drawFiles, isLost, unusedFiles } from "./listing.js";
import { showDecision, shownId } from "./result.js";
import { onOtherTab } from "./store.js";
import { Work, emptyWork } from "./work.js";

const STOPPED = "Stopped.";
const work = new Work();
let queue = Promise.resolve();
let waiting = 0;
let deciding; // the revision that the server is working on
let testsFor; // the pool whose own button is choosing files

const form = new PlanForm(work, {
  edited: (label, field) => {
    work.now.text = null;
    record(label, field);
    say();
    drawFiles(work, rebuilt);
  },
  rebuilt,
  chooseTests: (pool) => {
    testsFor = pool;
    byId("files").click();
  },
});

function say(remarks = [], faults = []) {
  byId("remarks").textContent = remarks.join(" ");
  byId("faults").textContent = faults.join("\n");
}

function record(label, field) {
  work.changed(label, field).then(drawState);
  drawState();
}

function rebuilt(label, focusId, remarks) {
  if (!work.now.asText) work.now.text = null;
  record(label);
  say(remarks);
  draw(focusId);
}

function draw(focusId = document.activeElement.id) {
  const { asText, text } = work.now;
  form.clearErrors();
  form.draw();
  drawFiles(work, rebuilt);
  byId("planner").classList.toggle("as-text", asText);
  byId("switch").textContent = asText ? "Back to the form" : "Edit as text";
  if (byId("text").value !== text) byId("text").value = text ?? "";
  drawState();
  if (focusId !== document.activeElement.id) (byId(focusId) ?? (focusId === "question" ? byId("decide") : null))?.focus();
}

function drawState() {
  const { answer, revision } = work.now;
  const stale = Boolean(shownId()) && answer?.revision !== revision;
  byId("stale").hidden = !stale;
  byId("page").classList.toggle("stale", stale);
  const step = work.steps.at(-1);
  Object.assign(byId("undo"), { ariaDisabled: step ? null : "true", title: step ? `Undo ${step.label}` : "There is nothing to undo" });
  const lost = work.formKept ? "your files, so a reload will lose them" : "your work, so a reload will lose it";
  byId("unkept").textContent = work.formKept && work.filesKept ? "" : `The browser's storage is full or switched off. It cannot keep ${lost}.`;
}

// One thing happens at a time.
function act(task) {
  byId("page").dataset.busy = waiting += 1;
  queue = queue.then(task).catch((error) => {
    if (error instanceof Stopped) say([STOPPED]);
    else showErrors(error.errors ?? [{ message: String(error) }]);
  }).finally(() => (byId("page").dataset.busy = waiting -= 1));
}

// It does not wait for a decision that it is about to make pointless.
function interrupt(task) {
  if (deciding) stop();
  act(task);
}

function showErrors(errors) {
  if (work.now.asText) {
    say([], errors.map(({ line, field, message }) => [line && `Line ${line}`, field, message].filter(Boolean).join(": ")));
    return;
  }
  const others = form.showErrors(errors);
  say([], others.length < errors.length ? ["Mend the marked fields, then try again.", ...others] : others);
}

async function add(pairs, options) {
  const hadWork = work.steps.length > 0;
  const { label, remarks = [], faults, opened } = await addFiles(work, pairs, options);
  if (!label) return say([], faults);
  record(label);
  if (opened) showDecision(null);
  if (opened && hadWork) remarks.push("Undo brings back your earlier work.");
  const unused = unusedFiles(work).map((file) => file.name);
  if (unused.length) remarks.push(`Not used: ${unused.slice(0, 3).join(", ")}${unused[3] ? ` and ${unused.length - 3} more` : ""}.`);
  draw();
  say(remarks, faults);
  if (!opened) byId("question")?.focus();
}

const addTexts = (texts, options) => add(Object.entries(texts).map(([name, text]) => [name, new Blob([text])]), { alone: true, ...options });

async function decide() {
  const { id, revision, answer, text, files } = work.now;
  const lost = files.filter((file) => isLost(work, file));
  if (lost.length) throw new Refused(lost.map(({ name }) => ({ message: `The browser could not keep ${name}. Add it again, or remove it.` })));
  form.clearErrors();
  byId("faults").textContent = "";
  const after = answer?.revision === revision ? undefined : answer?.job;
  const request = posted(work.uploads, { plan: work.planText, typed: text === null, after });
  deciding = revision;
  const job = await follow(send("/api/decide", request)).finally(() => (deciding = undefined));
  if (work.now.id !== id) return; // another tab has begun other work
  forget(work.now.answer?.job);
  work.now.answer = { job: job.id, revision };
  showDecision(job);
  if (byId("remarks").textContent === STOPPED) say();
  record();
}

// The server keeps an answer for some hours. One that is gone is worked out `again`.
async function recall(again) {
  const { answer, revision } = work.now;
  if (answer?.job === shownId()) return;
  showDecision(answer && (await send(`/api/answer?job=${answer.job}`).then(({ job }) => job)));
  drawState();
  if (answer && !shownId() && again && answer.revision === revision) await decide();
}

// A plan that the form cannot hold is shown as text, to be mended.
async function openServed() {
  const { name, text } = settings.opened;
  const read = await readPlan(text).catch(() => null);
  work.now = { ...emptyWork(), text, ...(read ? { plan: read.data } : { asText: true }) };
  const hadWork = work.steps.length > 0 && !work.steps.at(-1).private;
  record(hadWork ? `opening ${name}` : undefined);
  showDecision(null);
  draw();
  if (hadWork) say([`This is ${name}. Undo brings back your earlier work.`]);
  await decide();
}

function takeAdvised() {
  try {
    return JSON.parse(sessionStorage.getItem("advised"));
  } catch {
    return null;
  }
}

async function start() {
  await work.load();
  const [advised, served] = [takeAdvised(), settings.opened?.text ?? null];
  const isNew = work.served !== served;
  work.served = served;
  draw();
  if (advised) {
    await addTexts(advised);
    sessionStorage.removeItem("advised");
    return decide();
  }
  if (isNew && served) return openServed();
  if (isNew) record();
  if (served && work.now.text !== served) say([`This is your work in this browser. “Start again” returns to ${settings.opened.name}.`]);
  await recall(true);
  if (served && !work.now.answer && work.now.text === served) await decide();
}

// It waits for nothing, or what this tab is doing would end by storing older work.
async function followOtherTab() {
  const { revision } = work.now;
  await work.load();
  draw();
  if (work.now.revision !== revision) say(["This follows a change that was made in another tab."]);
  act(() => recall(false));
}

byId("planner").addEventListener("submit", (event) => {
  event.preventDefault();
  if (deciding === work.now.revision) return;
  say();
  interrupt(decide);
});
byId("stop").addEventListener("click", stop);
byId("example").addEventListener("click", () =>
  interrupt(async () => {
    await addTexts(await send("/api/example"), { example: true });
    await decide();
  }));
byId("undo").addEventListener("click", () =>
  interrupt(async () => {
    if (!work.steps.length) return say(["There is nothing to undo."]);
    say([`You undid ${work.undo()}.`]);
    record();
    draw();
    await recall(true);
  }));
byId("again").addEventListener("click", () =>
  interrupt(async () => {
    forget(work.now.answer?.job);
    await work.startAgain();
    showDecision(null);
    draw();
    say(["Your work and files are gone from this browser's storage. Until you leave this page, Undo brings them back."]);
    if (settings.opened) await openServed();
  }));
byId("switch").addEventListener("click", () =>
  act(async () => {
    const { asText, text } = work.now;
    const read = await readPlan(work.planText, { typed: text === null }).catch((error) => {
      if (asText) error.errors?.push({ message: "Mend the text, or press Undo." });
      throw error;
    });
    Object.assign(work.now, { plan: read.data, text: read.text, asText: !asText });
    record();
    say();
    draw(asText ? "switch" : "text");
  }));
byId("text").addEventListener("input", ({ target }) => {
  work.now.text = target.value;
  record("the change to the text", "text");
});
for (const button of document.querySelectorAll("[data-opens]")) {
  button.addEventListener("click", () => {
    testsFor = undefined;
    byId(button.dataset.opens).click();
  });
}
for (const input of [byId("files"), byId("folder")]) {
  input.addEventListener("change", () => {
    const [pairs, pool] = [chosen(input), testsFor];
    [input.value, testsFor] = ["", undefined]; // so that the same file can be chosen again
    act(() => add(pairs, { pool }));
  });
}
// The whole page takes a drop: a near miss would open the file in the page's place.
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("page").classList.toggle("over", name === "dragover");
    if (name !== "drop") return;
    const pairs = dropped(event.dataTransfer);
    act(async () => add(await pairs));
  });
}
// What has the focus must not lie under the bar, whose height changes with its messages.
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${byId("bar").offsetHeight}px`)).observe(byId("bar"));
addEventListener("beforeunload", (event) => (work.formKept && work.filesKept) || event.preventDefault());
addEventListener("pageshow", ({ persisted }) => persisted && followOtherTab());
onOtherTab(followOtherTab);
act(start);
