// A plan's data. A mapping is {entries: [[key, value], ...]}, which keeps the order that matters.

export const mapping = (values = {}) => ({ entries: Object.entries(values) });
export const isMapping = (value) => Array.isArray(value?.entries);
export const asList = (value) => (value === undefined ? [] : [value].flat());

const entry = (parent, key) => parent.entries.find(([name]) => name === key);
// `traffic: a.csv` is short for `traffic: {files: a.csv}`.
const SHORT = ["traffic", "demand", "metrics"];
const spelledOut = (value, key) => (isMapping(value) ? value : mapping(value && SHORT.includes(key) ? { files: value } : {}));

export function get(parent, path) {
  const [key, ...rest] = path.split(".");
  const value = entry(parent, key)?.[1];
  return rest.length ? get(spelledOut(value, key), rest.join(".")) : value;
}

// An empty value removes its key, and any mapping that it leaves empty.
export function set(parent, path, value) {
  const [key, ...rest] = path.split(".");
  if (rest.length) {
    const inner = spelledOut(get(parent, key), key);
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
  addPart(addPart(plan, "pools", "pool")[1], "configs", "config");
  addPart(plan, "offers", "rent", { kind: "on_demand" });
  return plan;
}

// Wherever a plan can name files: [mapping, path, the pool's name].
export const filePlaces = (plan) =>
  parts(plan, "pools").flatMap(([name, pool]) => [
    ...["traffic.files", "demand.files", "model"].map((path) => [pool, path, name]),
    ...parts(pool, "configs").flatMap(([, config]) => ["load_tests", "metrics.files"].map((path) => [config, path, name])),
  ]);

export const lastPart = (name) => name.split("/").filter(Boolean).at(-1) ?? "";
const namesIn = (plan) => filePlaces(plan).flatMap(([owner, path]) => asList(get(owner, path))).map(String);

// Whether a name in a plan, which may be a glob or lie within a folder, reaches this file or folder.
export function standsFor(pattern, file) {
  const parts = pattern.split("/").filter((part) => part && part !== ".");
  const asRegex = (part) => RegExp(`^${part.replace(/[^\w*?]/g, "\\$&").replace(/\*/g, ".*").replace(/\?/g, ".")}$`);
  return file.name.split("/").every((part, index) => index >= parts.length || asRegex(parts[index]).test(part));
}

// A plan's path to a file that was dropped on its own becomes the file's name, if only one fits.
export function relink(plan, found) {
  const lost = [...new Set(namesIn(plan))].filter((name) => !found.some((file) => standsFor(name, file)));
  const same = (names, name) => names.filter((other) => lastPart(other) === lastPart(name));
  for (const [owner, path] of filePlaces(plan)) {
    const names = asList(get(owner, path));
    const linked = names.map((name) => {
      const fits = lost.includes(name) && same(lost, name).length === 1 && same(found.map((f) => f.name), name);
      return fits.length === 1 ? fits[0] : name;
    });
    if (linked.some((name, index) => name !== names[index])) set(owner, path, linked[1] ? linked : linked[0]);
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

export function renamePool(plan, old, name) {
  for (const [, scenario] of parts(plan, "scenarios")) {
    const names = asList(get(scenario, "pools"));
    if (names.includes(old)) set(scenario, "pools", names.map((each) => (each === old ? name : each)));
  }
}
