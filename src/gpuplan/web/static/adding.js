// Taking files in. Each is checked first, and what fails its check changes nothing.

import { Refused, send } from "./common.js";
import { isPlan, textOf, topOf } from "./files.js";
import { follow, forget, posted } from "./jobs.js";
import { place, removeFile } from "./placing.js";
import { asJson, relink } from "./plan.js";
import { isLost } from "./listing.js";
import { emptyWork } from "./work.js";

// Gives {data, text}. With a `name`, the text is a file's, which may be anything.
export const readPlan = (text, more = {}) => send("/api/form", posted([], { plan: text, ...more }));

async function onePlan(pairs, faults) {
  const plans = [];
  for (const [name, file] of pairs) {
    try {
      plans.push({ name, ...(await readPlan(await textOf(file.slice(0, 2e6)), { name })) });
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      faults.push(error.message);
    }
  }
  if (plans[1]) throw new Refused([{ message: `${plans.map(({ name }) => name).join(" and ")} are each a plan. Add one at a time.` }]);
  return plans[0];
}

// Two pools' results often have one name, so a second never replaces the first unasked.
function renamed(work, pairs) {
  const taken = new Set(work.now.files.filter((file) => !isLost(work, file)).map((file) => topOf(file.name)));
  const names = new Map();
  for (const top of new Set(pairs.map(([name]) => topOf(name)))) {
    let name = top;
    for (let count = 2; taken.has(name); count += 1) name = top.replace(/(\.[a-z]+)*$/i, (ending) => ` (${count})${ending}`);
    taken.add(name);
    names.set(top, name);
  }
  return pairs.map(([name, file]) => [names.get(topOf(name)) + name.slice(topOf(name).length), file, name]);
}

async function inspect(pairs) {
  if (!pairs.length) return [];
  const job = await follow(send("/api/inspect", posted(pairs)));
  forget(job.id);
  return job.result.files;
}

// Gives what was done, what there is to say of it, and why any file was refused. A plan takes the
// form's place, and if it comes `alone`, that of the earlier files too.
export async function addFiles(work, pairs, { pool, alone, example } = {}) {
  const [remarks, faults] = [new Set(), []];
  const plan = await onePlan(pairs.filter(([name]) => isPlan(name)), faults);
  let data = pairs.filter(([name]) => !isPlan(name));
  if (!plan) data = renamed(work, data);
  if (!plan && !data.length) return { faults: [...(faults.length ? faults : ["No file was found there."]), "Nothing was changed."] };
  if (!plan) posted([...work.uploads.filter(([, blob]) => blob), ...data]); // for the limit on their size
  const found = await inspect(data);
  const uploads = await work.keep(data);

  if (plan) {
    const earlier = alone ? {} : { files: work.now.files, uploads: work.now.uploads };
    work.now = { ...emptyWork(), ...earlier, plan: plan.data, text: plan.text, example };
  }
  const { now } = work;
  for (const file of found) {
    const [name, , old] = data.find(([each]) => topOf(each) === topOf(file.name));
    const namesake = old && old !== name ? topOf(old) + file.name.slice(topOf(name).length) : undefined;
    if (namesake) remarks.add(`There is already a ${topOf(old)}, so this one is called ${topOf(name)}.`);
    removeFile(now, file.name);
    now.files.push(Object.assign(file, { example, namesake, waiting: !plan }));
  }
  now.uploads = [...new Map([...now.uploads, ...uploads])];
  if (!now.asText) {
    const before = asJson(now.plan);
    relink(now.plan, now.files);
    if (!plan) place(now, (remark) => remarks.add(remark), pool, found);
    if (asJson(now.plan) !== before) now.text = null;
  }
  const what = found[1] ? `${found.length} files` : found[0]?.name;
  return { label: plan ? `opening ${example ? "the example" : plan.name}` : `adding ${what}`, remarks: [...remarks], faults, opened: Boolean(plan) };
}
