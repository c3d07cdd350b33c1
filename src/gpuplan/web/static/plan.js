// A plan's data. A mapping is {entries: [[key, value], ...]}, which keeps the order that matters.

export const mapping = (values = {}) => ({ entries: Object.entries(values) });
export const isMapping = (value) => Array.isArray(value?.entries);
export const asList = (value) => (value === undefined ? [] : [value].flat());

const entry = (parent, key) => parent.entries.find(([name]) => name === key);
// `traffic: a.csv` is short for `traffic: {files: a.csv}`.
const spelledOut = (value) => (isMapping(value) ? value : mapping(value ? { files: value } : {}));

export function get(parent, path) {
  const [key, ...rest] = path.split(".");
  const value = entry(parent, key)?.[1];
  return rest.length ? get(spelledOut(value), rest.join(".")) : value;
}

// An empty value removes its key, and any mapping that it leaves empty.
export function set(parent, path, value) {
  const [key, ...rest] = path.split(".");
  if (rest.length) {
    const inner = spelledOut(get(parent, key));
    set(inner, rest.join("."), value);
    const onlyFiles = inner.entries.length === 1 && get(inner, "files");
    value = onlyFiles || (inner.entries.length ? inner : "");
  }
  if (value.length === 0) parent.entries = parent.entries.filter(([name]) => name !== key);
  else if (entry(parent, key)) entry(parent, key)[1] = value;
  else parent.entries.push([key, value]);
}

// The named parts under a key, such as the pools, as [name, mapping] pairs.
export function parts(parent, key) {
  const value = get(parent, key);
  return isMapping(value) ? value.entries.filter(([, part]) => isMapping(part)) : [];
}

export function addPart(parent, key, wanted, values = {}) {
  if (!isMapping(get(parent, key))) set(parent, key, mapping());
  const all = get(parent, key);
  let name = wanted;
  for (let count = 2; entry(all, name); count += 1) name = `${wanted}-${count}`;
  all.entries.push([name, mapping(values)]);
  return all.entries.at(-1);
}

export function removePart(parent, key, part) {
  const all = get(parent, key);
  all.entries = all.entries.filter((each) => each !== part);
}

export function asJson(value) {
  if (Array.isArray(value)) return `[${value.map(asJson).join(", ")}]`;
  if (!isMapping(value)) return JSON.stringify(value);
  const pairs = value.entries.map(([key, inner]) => `${JSON.stringify(key)}: ${asJson(inner)}`);
  return `{${pairs.join(",\n")}}`;
}

// No price is filled in: an example left standing would pass for a quote.
export function newPlan() {
  const plan = mapping({ version: "1", slo: mapping({ ttft: "2s", tpot: "50ms" }) });
  addPart(addPart(plan, "pools", "chat")[1], "configs", "config");
  addPart(plan, "offers", "rent", { kind: "on_demand" });
  addPart(plan, "offers", "buy", { kind: "owned" });
  return plan;
}

const fileKeys = (plan) =>
  parts(plan, "pools").flatMap(([, pool]) => [
    ...["traffic.files", "demand.files"].map((path) => [pool, path]),
    ...parts(pool, "configs").flatMap(([, config]) =>
      ["load_tests", "metrics.files"].map((path) => [config, path]),
    ),
  ]);

export function forgetFile(plan, name) {
  for (const [owner, path] of fileKeys(plan)) {
    const names = asList(get(owner, path));
    if (names.includes(name)) set(owner, path, names.filter((each) => each !== name));
  }
}

const lastPart = (name) => name.split("/").filter(Boolean).at(-1) ?? "";
const stem = (name) => lastPart(name).replace(/(\.[a-z]+)+$/i, "");
const namesIn = (plan) => fileKeys(plan).flatMap(([owner, path]) => asList(get(owner, path))).map(String);

function standsFor(pattern, file) {
  const parts = pattern.split("/").filter((part) => part && part !== ".");
  const asRegex = (part) => RegExp(`^${part.replace(/[^\w*?]/g, "\\$&").replace(/\*/g, ".*").replace(/\?/g, ".")}$`);
  return file.name.split("/").every((part, index) => index >= parts.length || asRegex(parts[index]).test(part));
}

// A plan's path to a file that was dropped on its own becomes the file's name, if only one fits.
export function relink(plan, found) {
  const lost = [...new Set(namesIn(plan))].filter((name) => !found.some((file) => standsFor(name, file)));
  const same = (names, name) => names.filter((other) => lastPart(other) === lastPart(name));
  for (const [owner, path] of fileKeys(plan)) {
    const names = asList(get(owner, path));
    const linked = names.map((name) => {
      const fits = lost.includes(name) && same(lost, name).length === 1 && same(found.map((f) => f.name), name);
      return fits.length === 1 ? fits[0] : name;
    });
    if (linked.some((name, index) => name !== names[index])) set(owner, path, linked);
  }
}

export function renameOffer(plan, old, name) {
  const paths = [[plan, "current.offer"], [plan, "current.elastic"]];
  paths.push(...parts(plan, "pools").map(([, pool]) => [pool, "offers"]));
  paths.push(...parts(plan, "offers").map(([, offer]) => [offer, "fallback"]));
  for (const [owner, path] of paths) {
    const value = get(owner, path);
    if (value === old) set(owner, path, name);
    else if (Array.isArray(value)) set(owner, path, value.map((each) => (each === old ? name : each)));
  }
  for (const each of get(plan, "current.gpus")?.entries ?? []) if (each[0] === old) each[0] = name;
}

// Put new files where they most likely belong. The form shows it, and the user can change it.
export function place(plan, found) {
  const names = namesIn(plan);
  const named = (file) => names.some((name) => standsFor(name, file));
  const ofKind = (kind) => found.filter((file) => file.kind === kind && !named(file));
  const pool = (parts(plan, "pools")[0] ?? addPart(plan, "pools", "chat"))[1];
  const isBare = () => !get(pool, "traffic") && !get(pool, "demand");
  const configFor = (name) => {
    const unused = ([, config]) => !["load_tests", "metrics", "goodput_rps"].some((k) => get(config, k));
    const spare = parts(pool, "configs").find((part) => part[0] === "config" && unused(part));
    if (spare) removePart(pool, "configs", spare);
    return addPart(pool, "configs", stem(name) || "config", Object.fromEntries(spare?.[1].entries ?? []))[1];
  };

  const traffic = [...ofKind("traffic"), ...ofKind("metrics").slice(0, ofKind("traffic").length ? 0 : 1)];
  if (traffic.length && isBare()) set(pool, "traffic.files", traffic.map((file) => file.name));
  for (const file of ofKind("demand")) {
    if (isBare() && !ofKind("load_tests").length) removePart(plan, "pools", parts(plan, "pools")[0]);
    addPart(plan, "pools", stem(file.name) || "pool", { demand: file.name });
  }
  // A file with several steps is a sweep of its own; single steps together make one.
  const steps = ofKind("load_tests").filter((file) => file.steps === 1);
  const sweeps = ofKind("load_tests").filter((file) => file.steps > 1).map((file) => [file]);
  for (const files of [...sweeps, steps].filter((files) => files.length)) {
    const config = configFor(files[1] ? "tested" : files[0].name);
    set(config, "load_tests", files.map((file) => file.name));
    if (files[0].gpu) set(config, "gpu", files[0].gpu);
    if (files[0].gpus_per_replica) set(config, "gpus_per_replica", String(files[0].gpus_per_replica));
  }
  for (const file of ofKind("metrics")) set(configFor("today"), "metrics.files", file.name);
}
