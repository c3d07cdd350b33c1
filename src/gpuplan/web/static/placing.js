// Where an added file belongs. One is placed unasked only where there is no doubt: a load test
// in the wrong pool would give a confident, wrong answer.

import { addPart, asList, filePlaces, get, lastPart, parts, removePart, set, standsFor } from "./plan.js";

const PLAIN = /^(traffic|requests?|logs?|series|usage|load|tests?|bench\w*|results?|metrics|synthetic|gpus?|demand|\d+)?$/;
const HARDWARE = /^((a|h|b|l|t|v|gb|gh|mi|rtx|tp|pp|fp|bf|int)\d+[a-z]?|sxm\d?|pcie|\d+gb)$/;
const PATHS = { traffic: ["traffic.files"], demand: ["demand.files"], load_tests: ["load_tests"], metrics: ["metrics.files", "traffic.files"], scrape: [] };
const EVIDENCE = ["load_tests", "metrics", "goodput_rps"];
const withoutEnding = (name) => name.replace(/(\.[a-z]+)+$/i, "");
const stem = (name) => withoutEnding(lastPart(name));
const wordsOf = (name) => withoutEnding(name).toLowerCase().split(/[^\p{L}\p{N}]+/u).filter((word) => !PLAIN.test(word));
const names = (files) => files.map((file) => file.name);
const trafficOf = (pool) => asList(get(pool, "traffic.files"));
const configsOf = (pool) => parts(pool, "configs");
const trafficPools = (work) => parts(work.plan, "pools").filter(([, pool]) => !get(pool, "demand"));
const isExample = (work, name) => work.files.some((file) => file.name === name && file.example);
const ownTraffic = (work, pool) => trafficOf(pool).filter((name) => !isExample(work, name));
const isTested = (work, [, config]) => asList(get(config, "load_tests")).some((name) => !isExample(work, name));

// The names of the pools that use a file. A folder of load tests may hold the traffic too, so
// a name that only reaches the file counts where the file's kind belongs.
export function usersOf(plan, file) {
  const uses = (name, path) => name === file.name || (standsFor(name, file) && (PATHS[file.kind] ?? [path]).includes(path));
  const places = filePlaces(plan).filter(([owner, path]) => asList(get(owner, path)).some((name) => uses(String(name), path)));
  return [...new Set(places.map(([, , part]) => part))];
}

export function removeFile(work, name) {
  work.files = work.files.filter((file) => file.name !== name);
  const inAnother = (upload) => work.files.some((file) => standsFor(upload, file));
  work.uploads = work.uploads.filter(([upload]) => !standsFor(upload, { name }) || inAnother(upload));
}

// Series of one period are parts of a total. Any other overlap may be a copy, so it is refused
// until the user says what it is.
export function setTraffic(work, pool, chosen) {
  const sharing = (some) => {
    const periods = work.files.filter((file) => some.includes(file.name) && file.period).map((file) => String(file.period));
    return periods.length > 1 && new Set(periods).size === 1;
  };
  if (sharing(chosen) !== sharing(trafficOf(pool))) set(pool, "traffic.sum_repeats", sharing(chosen) ? "true" : "");
  set(pool, "traffic.files", chosen);
}

export function stopUsing(work, name) {
  for (const [owner, path] of filePlaces(work.plan)) {
    const used = asList(get(owner, path));
    const others = used.filter((each) => each !== name);
    if (others.length === used.length) continue;
    if (path === "traffic.files") setTraffic(work, owner, others);
    else set(owner, path, others);
  }
}

// Synthetic and described traffic give way to the user's files.
function addTraffic(work, part, files, say) {
  const [, pool] = part;
  const synthetic = trafficOf(pool).filter((name) => isExample(work, name));
  setTraffic(work, pool, [...ownTraffic(work, pool), ...names(files)]);
  if (synthetic.length) {
    for (const name of synthetic) removeFile(work, name);
    if (get(work.plan, "current.gpus")) set(work.plan, "current", "");
    say("Your traffic takes the place of the example's.");
  }
  if (get(pool, "traffic.requests_per_day")) {
    const lengths = files.every((file) => file.has_lengths) ? ["prompt_tokens", "output_tokens"] : [];
    for (const key of ["requests_per_day", "shape", ...lengths]) set(pool, `traffic.${key}`, "");
    say("The file takes the place of the traffic that was described.");
  }
  const name = wordsOf(lastPart(files[0].name)).join("-");
  if (name && /^pool(-\d+)?$/.test(part[0]) && !parts(work.plan, "pools").some(([other]) => other === name)) part[0] = name;
}

// A file with several steps is a test of its own; single steps together make one.
function addTests(work, [, pool], files, say) {
  const steps = files.filter((file) => file.steps === 1);
  const groups = [...files.filter((file) => file.steps !== 1).map((file) => [file]), steps].filter((group) => group.length);
  for (const config of configsOf(pool)) {
    const tests = asList(get(config[1], "load_tests"));
    if (!tests.length || isTested(work, config) || files[0].kind === "metrics") continue;
    removePart(pool, "configs", config);
    for (const name of tests) removeFile(work, name);
    say("Your load test takes the place of the example's.");
  }
  for (const group of groups) {
    const [{ name, kind, gpu, gpus_per_replica }] = group;
    const spare = configsOf(pool).find(([label, config]) => /^config(-\d+)?$/.test(label) && !EVIDENCE.some((key) => get(config, key)));
    if (spare) removePart(pool, "configs", spare);
    const [, config] = addPart(pool, "configs", group[1] ? "tested" : stem(name) || "tested", Object.fromEntries(spare?.[1].entries ?? []));
    set(config, kind === "metrics" ? "metrics.files" : "load_tests", names(group));
    if (gpu) setGpu(work.plan, config, gpu);
    if (gpus_per_replica) set(config, "gpus_per_replica", String(gpus_per_replica));
  }
  const metrics = files.find((file) => file.kind === "metrics");
  if (metrics && !get(pool, "traffic")) set(pool, "traffic.files", metrics.name);
}

// An offer with no price yet follows the GPU that is being named.
export function setGpu(plan, owner, gpu) {
  const old = get(owner, "gpu");
  for (const [, offer] of parts(plan, "offers")) {
    const blank = offer.entries.every(([key]) => key === "kind" || key === "gpu") && get(offer, "kind") !== "api";
    if (blank && [undefined, old].includes(get(offer, "gpu"))) set(offer, "gpu", gpu);
  }
  set(owner, "gpu", gpu);
}

export function addPool(plan) {
  const part = addPart(plan, "pools", "pool");
  addPart(part[1], "configs", "config");
  return part;
}

function addDemand(work, file) {
  delete file.waiting;
  const untouched = trafficPools(work).find(([, pool]) => pool.entries.length === 1 && configsOf(pool).every(([, config]) => !config.entries.length));
  if (untouched) removePart(work.plan, "pools", untouched);
  addPart(work.plan, "pools", stem(file.name) || "pool", { demand: file.name });
}

function add(work, part, files, say) {
  for (const file of files) delete file.waiting;
  if (files[0].kind === "model") set(part[1], "model", files[0].name);
  else (files[0].kind === "traffic" ? addTraffic : addTests)(work, part, files, say);
}

function replace(work, old, file) {
  delete file.waiting;
  for (const [owner, path] of filePlaces(work.plan)) {
    const value = get(owner, path);
    if (asList(value).includes(old)) set(owner, path, Array.isArray(value) ? value.map((name) => (name === old ? file.name : name)) : file.name);
  }
  removeFile(work, old);
}

const unplaced = (work, ...kinds) => work.files.filter((file) => kinds.includes(file.kind) && !usersOf(work.plan, file).length);
const bareOrNew = (work) => trafficPools(work).find(([, pool]) => !ownTraffic(work, pool).length) ?? addPool(work.plan);

// Places the files that wait for it. `chosen` is the pool whose own button added some of them.
export function place(work, say, chosen, added = []) {
  const waiting = (...kinds) => unplaced(work, ...kinds).filter((file) => file.waiting && !file.namesake);
  if (chosen) {
    const isNew = (file) => added.includes(file) && !(file.namesake && usersOf(work.plan, { name: file.namesake }).includes(chosen[0]));
    const files = unplaced(work, "load_tests", "metrics").filter(isNew);
    if (files.length) add(work, chosen, files, say);
  }
  const isEmpty = !filePlaces(work.plan).some(([owner, path]) => get(owner, path));
  if (isEmpty && waiting("demand").length === 1 && !waiting("traffic").length) addDemand(work, waiting("demand")[0]);
  const bare = trafficPools(work).filter(([, pool]) => !ownTraffic(work, pool).length);
  if (waiting("traffic").length === 1 && bare.length === 1) add(work, bare[0], waiting("traffic"), say);
  if (waiting("traffic").length) return; // it is not yet known which pools there are

  const tests = waiting("load_tests", "metrics", "model");
  const isNamedFor = (file, [name]) => wordsOf(name).length && wordsOf(name).every((word) => wordsOf(file.name).includes(word));
  const namedFor = (file) => trafficPools(work).filter((part) => isNamedFor(file, part));
  const [only, second] = trafficPools(work);
  const differ = (values) => new Set(values).size > 1;
  const subjects = tests.filter((file) => file.steps > 1).map((file) => wordsOf(file.name).filter((word) => !HARDWARE.test(word)).join());
  const oneModel = !differ(subjects) && !differ(tests.map((file) => file.model).filter(Boolean));
  const plain = only && !second && oneModel && !tests.some((file) => namedFor(file).length) && !configsOf(only[1]).some((config) => isTested(work, config));
  for (const part of trafficPools(work)) {
    const own = tests.filter((file) => plain || (namedFor(file).length === 1 && namedFor(file)[0] === part));
    for (const kind of ["load_tests", "metrics", "model"]) {
      const files = own.filter((file) => file.kind === kind);
      if (files.length && !(kind === "model" && (files[1] || get(part[1], "model")))) add(work, part, files, say);
    }
  }
}

// What the user can do with a file that is not used, as [label, change] pairs.
export function choicesFor(work, file) {
  const has = (name) => work.files.some((other) => other.name === name);
  const inPlaceOf = (old) => [`Use it in place of ${old}`, () => replace(work, old, file)];
  const choices = has(file.namesake) ? [inPlaceOf(file.namesake)] : [];
  if (file.kind === "demand") return [...choices, ["Make it a new pool", () => addDemand(work, file)]];
  if (file.needs_option) {
    return trafficPools(work).map((part) => [`Try it as the traffic of ${part[0]}`, (say) => addTraffic(work, part, [file], say)]);
  }
  if (!["traffic", "load_tests", "metrics", "model"].includes(file.kind)) return [];
  const alike = unplaced(work, file.kind).filter((other) => file.kind === "traffic" || (file.steps === 1 && other.steps === 1));
  const together = alike[1] && alike[0] === file;
  for (const part of trafficPools(work)) {
    const [name, pool] = part;
    const old = file.kind === "traffic" ? ownTraffic(work, pool) : [];
    choices.push([old.length ? `Add it to the traffic of ${name}` : `Use it for ${name}`, (say) => add(work, part, [file], say)]);
    if (old.length === 1 && old[0] !== file.namesake && !usersOf(work.plan, { name: old[0] })[1]) choices.push(inPlaceOf(old[0]));
    if (together) choices.push([`Use all ${alike.length} together for ${name}`, (say) => add(work, part, alike, say)]);
  }
  if (file.kind !== "model") choices.push(["Make it a new pool", (say) => add(work, addPool(work.plan), [file], say)]);
  if (together && file.kind === "traffic") {
    choices.push([`Make a pool of each of the ${alike.length}`, (say) => alike.forEach((each) => add(work, bareOrNew(work), [each], say))]);
  }
  return choices;
}
