// Files as [name, file] pairs, where a name keeps the folders that were dropped with it.

export const topOf = (name) => name.split("/")[0];
export const isPlan = (name) => /^[^/]*\.ya?ml$/i.test(name);

export const chosen = (input) => tidy([...input.files].map((f) => [f.webkitRelativePath || f.name, f]));

export async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry());
  if (!entries.every(Boolean)) return chosen(transfer);
  return tidy((await Promise.all(entries.map(walk))).flat());
}

async function walk(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const inner of some) found.push(...(await walk(inner)));
  }
  return found;
}

// A plan's paths start from its own folder.
function tidy(pairs) {
  const kept = pairs.filter(([name]) => !/(^|\/)(\.|~\$)|plan\.schema\.json$/.test(name));
  const inner = kept.map(([name, file]) => [name.slice(name.indexOf("/") + 1), file]);
  const oneFolder = new Set(kept.map(([name]) => topOf(name))).size === 1;
  return oneFolder && inner.some(([name]) => /^plan[^/]*\.ya?ml$/i.test(name)) ? inner : kept;
}

export async function textOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { 255: "utf-16le", 254: "utf-16be" }[bytes[0]] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}
