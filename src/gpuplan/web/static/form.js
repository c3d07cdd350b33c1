// The plan as a form in three steps. Each control edits one key; keys with no control are kept,
// and named. A control's id comes from its position, so that it survives being drawn again.

import { byId, element } from "./common.js";
import { settings } from "./jobs.js";
import { addPool, setGpu, setTraffic } from "./placing.js";
import { addPart, asList, get, isMapping, parts, removePart, renameOffer, renamePool, set, standsFor } from "./plan.js";

const FIELDS = settings.fields;
const FILE_KINDS = { traffic: ["traffic", "metrics", "unknown"], demand: ["demand", "unknown"], load_tests: ["load_tests"], metrics: ["metrics"] };
const NEW_OFFERS = { on_demand: ["rent", "Add a rental"], committed: ["commit", "Add a commitment"], owned: ["buy", "Add a purchase"], api: ["hosted", "Add a hosted API"] };
const under = (prefix) => Object.keys(FIELDS).filter((key) => key.startsWith(prefix));
const DESCRIBED = ["requests_per_day", "shape", "prompt_tokens", "output_tokens"].map((key) => `traffic.${key}`);
const MORE_TRAFFIC = ["traffic_factor", "burst_factor", "deadline", ...under("traffic.").filter((key) => ![...DESCRIBED, "traffic.sum_repeats"].includes(key))];
const RENAME = { pools: renamePool, offers: renameOffer };
const PLAIN = { autocapitalize: "off", spellcheck: "false" };

const row = (...fields) => element("div", { class: "fields" }, fields.flat());
const button = (id, label, onclick, more = {}) => element("button", { type: "button", id, onclick, ...more }, label);

export class PlanForm {
  #faults = new Map(); // a control's id to its message
  #unfolded = new Map(); // a fold's id to whether it is open

  // `edited(label, field)` follows each keystroke, and `rebuilt(label, focusId)` any other change.
  constructor(work, { edited, rebuilt, chooseTests }) {
    Object.assign(this, { work, edited, rebuilt, chooseTests });
  }

  get plan() {
    return this.work.now.plan;
  }

  // The step that holds `typing` stays as it is, and with it the caret.
  draw(typing) {
    const top = this.#scope(this.plan, "plan", () => "", ["version", "pools", "offers"]);
    const pools = this.#scopes(top, "pools", ["configs"]);
    const todaysFleet = get(this.plan, "current") && !get(this.plan, "current.monthly_cost");
    const steps = {
      traffic: [
        ...pools.map((pool) => this.#card(pool, "Pool", this.#pool(pool), "add-pool")),
        this.#adders(top, "pools", this.#adder("add-pool", "Add a pool", top, "pools", () => addPool(this.plan))),
      ],
      servers: [
        element("fieldset", {}, element("legend", {}, "How fast the replies must be"), row(under("slo.").map(top.field))),
        ...pools.filter(({ owner }) => !get(owner, "demand")).map((pool) => this.#configs(pool)),
      ],
      prices: [
        this.work.now.example && element("p", { class: "caution" }, "These began as the example's synthetic prices. Replace each with your own quote."),
        ...this.#scopes(top, "offers").map((offer) => this.#card(offer, "Offer", this.#offer(offer), "add-rent")),
        this.#adders(top, "offers", Object.entries(NEW_OFFERS).map(([kind, [name, label]]) => {
          const gpu = kind !== "api" && parts(this.plan, "offers").map(([, offer]) => get(offer, "gpu")).find(Boolean);
          return this.#adder(`add-${name}`, label, top, "offers", () => addPart(this.plan, "offers", name, { kind, ...(gpu && { gpu }) }));
        })),
        row(!todaysFleet && top.field("current.monthly_cost"), top.field("currency"), top.field("title")),
        this.#fold(top, "limits", "Spare GPUs, budget and power", under("policy.")),
        top.others(),
      ],
    };
    for (const [id, children] of Object.entries(steps)) {
      if (!byId(id).contains(typing)) byId(id).replaceChildren(...children.filter(Boolean));
    }
    this.#mark();
  }

  // Each error goes beside the control with the nearest key. Gives those with no place.
  showErrors(errors) {
    const places = [...document.querySelectorAll("#planner [data-placed]")];
    const nearest = (fits) => places.filter((place) => fits(place.key())).sort((a, b) => a.key().length - b.key().length).at(-1);
    this.#faults.clear();
    const others = errors.flatMap(({ field, message, in_form }) => {
      const [words, mend] = in_form ?? [message];
      // A name may hold ": ", so only the form can tell where a key ends.
      const whole = `${field}: ${message}`;
      const start = nearest((key) => whole.startsWith(`${key}: `) || whole.startsWith(`${key}.`))?.key() ?? "";
      const key = field ? whole.slice(0, whole.indexOf(": ", start.length)) : "";
      const afterKey = (text) => text.slice(key.length - (field ?? "").length);
      const isMeant = (each) => each.startsWith(`${key}.`) && each.endsWith(`.${mend}`);
      const meant = mend && (places.find((place) => isMeant(place.key())) ?? places.find((place) => place.key() === mend));
      const place = meant || nearest((each) => key === each || key.startsWith(`${each}.`));
      const rest = place && key.startsWith(`${place.key()}.`) ? key.slice(place.key().length + 1) : place ? "" : key;
      const text = rest && rest !== "files" ? `Under “Edit as text”, ${rest}: ${afterKey(message)}` : afterKey(words).replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
      if (!place) return [text];
      const earlier = this.#faults.get(place.dataset.placed);
      this.#faults.set(place.dataset.placed, [...new Set([earlier, text].filter(Boolean))].join("\n"));
      return [];
    });
    this.#mark();
    const first = places.find((place) => this.#faults.has(place.dataset.placed));
    first?.scrollIntoView({ block: "center" });
    (first?.querySelector("input:enabled, select, button") ?? byId(first?.dataset.placed))?.focus({ preventScroll: true });
    return others;
  }

  clearErrors() {
    this.#faults.clear();
    this.#mark();
  }

  #mark() {
    for (const place of document.querySelectorAll("#planner [data-placed]")) {
      const [id, fault] = [place.dataset.placed, this.#faults.get(place.dataset.placed)];
      byId(`${id}-error`).textContent = fault ?? "";
      if (byId(id)?.matches("input, select")) byId(id).ariaInvalid = fault ? "true" : null;
      if (fault) place.closest("details")?.setAttribute("open", "");
    }
  }

  #pool(pool) {
    const { owner, field } = pool;
    if (get(owner, "demand")) return [row(pool.name(), field("gpu"), field("burst_factor"), field("deadline"), pool.ticks("demand"))];
    const files = asList(get(owner, "traffic.files")).length;
    const several = files > 1;
    const shapes = { "": files ? "As in the file" : "Choose one", ...settings.shapes };
    return [
      row(pool.name("A pool is a model or tenant with its own replicas."), field("model"), pool.ticks("traffic"), several && field("traffic.sum_repeats")),
      this.#fold(pool, "described", "No file? Describe the traffic", DESCRIBED, { "traffic.shape": { choices: shapes } }),
      this.#fold(pool, "more", "Growth, bursts, and how to read the files", [...MORE_TRAFFIC, ...(several ? [] : ["traffic.sum_repeats"])]),
    ];
  }

  #configs(pool) {
    const [name, id] = [pool.part[0], `${pool.id}-add-tests`];
    const cards = this.#scopes(pool, "configs").map((config) => {
      const hasMetrics = get(config.owner, "metrics") || this.work.now.files.some((file) => file.kind === "metrics");
      const fields = ["gpu", "gpus_per_replica", "goodput_rps"].map(config.field);
      return this.#card(config, "Config", [row(config.name("A config is one way to run a replica."), fields, config.ticks("load_tests"), hasMetrics && config.ticks("metrics"))], id);
    });
    return element("fieldset", {}, element("legend", {}, `Ways to serve “${name}”`), cards,
      this.#adders(pool, "configs", [
        button(id, `Add a load test for ${name}`, () => this.chooseTests(pool.part)),
        this.#adder(`${pool.id}-add-config`, "Add a config with no load test", pool, "configs", () => addPart(pool.owner, "configs", "config")),
      ]));
  }

  #offer(offer) {
    const { owner, field } = offer;
    const kind = get(owner, "kind");
    const fixed = kind === "owned" || kind === "committed";
    const [gpus, rented] = [kind !== "api", kind !== "api" && !fixed];
    // A key that is set is shown even where it does not apply, so that it can be emptied.
    const those = (applies, ...keys) => keys.filter((key) => applies || get(owner, key));
    const hint = kind === "owned" && "For one GPU, with its share of the purchase, power and staff.";
    const main = [...those(gpus, "gpu", "price_per_gpu_hour", "gpus_per_node"), ...those(fixed, "term"), ...those(!gpus, ...under("price_per_million"))];
    const more = [
      ...those(gpus, "price_per_node_hour", "max_gpus", "available_from"), ...those(kind === "committed", "upfront_per_node"),
      ...those(rented, "warm_minimum_gpus", "startup_delay"), ...those(kind === "owned", ...under("ownership.")),
    ];
    return [
      row(offer.name(), field("kind"), main.map((key) => field(key, key === "price_per_gpu_hour" && hint && { hint }))),
      more.length && this.#fold(offer, "more", kind === "owned" ? "Purchase price, quota and more" : "Quota, node price and more", more),
    ];
  }

  #fold(scope, name, summary, keys, changes = {}) {
    const id = `${scope.id}-${name}`;
    const open = this.#unfolded.get(id) ?? keys.some((key) => get(scope.owner, key));
    const onclick = () => this.#unfolded.set(id, !byId(id).open);
    return element("details", { id, open }, element("summary", { onclick }, summary), row(keys.map((key) => scope.field(key, changes[key]))));
  }

  #card(scope, noun, body, focusAfter) {
    const what = `the ${noun.toLowerCase()} ${scope.part[0]}`;
    const remove = () => {
      removePart(scope.parent, scope.key, scope.part);
      this.#unfolded.clear();
      this.rebuilt(`removing ${what}`, focusAfter);
    };
    return element("fieldset", { class: "card" }, element("legend", {}, noun), body, scope.others(),
      button(`${scope.id}-remove`, `Remove this ${noun.toLowerCase()}`, remove, { class: "quiet" }));
  }

  #adder(id, label, parent, key, add) {
    return button(id, label, () => {
      const [name] = add();
      this.rebuilt(`adding ${name}`, `${parent.id}-${key}-${parts(parent.owner, key).length - 1}-name`);
    });
  }

  #adders(parent, key, buttons) {
    const id = `${parent.id}-${key}`;
    const place = element("div", { "data-placed": id }, element("p", { class: "error", id: `${id}-error` }), element("div", { class: "buttons" }, buttons));
    return Object.assign(place, { key: () => parent.prefix() + key });
  }

  #scopes(parent, key, own = []) {
    return parts(parent.owner, key).map((part, at) => {
      const scope = this.#scope(part[1], `${parent.id}-${key}-${at}`, () => `${parent.prefix()}${key}.${part[0]}.`, own);
      return Object.assign(scope, { parent: parent.owner, key, part, name: (hint) => this.#name(scope, hint) });
    });
  }

  #name({ id, parent, key, part, prefix }, hint) {
    let known = part[0]; // as other keys call it
    const oninput = ({ target }) => {
      part[0] = target.value.trim();
      if (part[0] && !parts(parent, key).some((other) => other !== part && other[0] === part[0])) {
        RENAME[key]?.(this.plan, known, part[0]);
        known = part[0];
      }
      this.#typed("Name", target, true);
    };
    return this.#labelled(`${id}-name`, () => prefix().slice(0, -1), "Name", hint, element("input", { ...PLAIN, value: part[0], oninput }));
  }

  #typed(label, control, showsElsewhere) {
    this.#faults.delete(control.id);
    this.edited(`the change to “${label}”`, control.id);
    if (showsElsewhere) this.draw(control);
    else this.#mark();
  }

  #labelled(id, key, label, hint, control) {
    Object.assign(control, { id });
    const isGroup = control.matches("div");
    const about = { "aria-describedby": `${id}-error ${id}-hint` };
    if (!isGroup) control.setAttribute("aria-describedby", about["aria-describedby"]);
    const notes = [element("p", { class: "error", id: `${id}-error` }), element("p", { class: "note", id: `${id}-hint` }, hint)];
    const place = isGroup
      ? element("fieldset", { class: "field whole", "data-placed": id, ...about }, element("legend", {}, label), control, notes)
      : element("div", { class: "field", "data-placed": id }, element("label", { for: id }, label), control, notes);
    return Object.assign(place, { key });
  }

  // The controls for the keys of one mapping.
  #scope(owner, id, prefix, own) {
    const shown = [...own];
    const field = (path, changes) => {
      shown.push(path);
      const { label, hint, choices, ...more } = { ...FIELDS[path], ...changes };
      const [value, own] = [get(owner, path) ?? "", `${id}-${path}`];
      let control;
      if (typeof value !== "string") control = element("input", { value: "Set in the text", disabled: true });
      else if (choices) {
        const options = Object.entries({ ...choices, [value]: choices[value] ?? value }).map(([each, text]) => element("option", { value: each, selected: each === value }, text));
        const onchange = () => {
          set(owner, path, control.value);
          this.rebuilt(`the change to “${label}”`, own);
        };
        control = element("select", { onchange }, options);
      } else {
        const namesGpu = path === "gpu" && prefix().startsWith("pools");
        const oninput = () => {
          if (namesGpu) setGpu(this.plan, owner, control.value.trim());
          else set(owner, path, control.value.trim());
          this.#typed(label, control, namesGpu);
        };
        control = element("input", { ...PLAIN, value, ...more, oninput });
      }
      return this.#labelled(own, () => prefix() + path, label, hint, control);
    };
    const ticks = (key) => {
      const path = key === "load_tests" ? key : `${key}.files`;
      shown.push(path);
      const { files } = this.work.now;
      const chosen = asList(get(owner, path)).map(String);
      const offered = files.filter((file) => FILE_KINDS[key].includes(file.kind)).map((file) => file.name);
      const onchange = ({ target }) => {
        const ticked = [...group.querySelectorAll(":checked")].map((box) => box.value);
        if (key === "traffic") setTraffic(this.work.now, owner, ticked);
        else set(owner, path, ticked);
        this.rebuilt(`${target.checked ? "ticking" : "unticking"} ${target.value}`, byId(target.id) && offered.includes(target.value) ? target.id : group.id);
      };
      const boxes = [...new Set([...offered, ...chosen])].map((value, at) => {
        const absent = !settings.opened && !files.some((file) => standsFor(value, file));
        const box = element("input", { type: "checkbox", id: `${id}-${key}-${at}`, value, checked: chosen.includes(value) });
        return element("label", {}, box, value, absent && element("span", { class: "error" }, "(not added)"));
      });
      const group = element("div", { class: "ticks", tabindex: "-1", onchange }, boxes);
      return this.#labelled(`${id}-${key}`, () => prefix() + key, FIELDS[key].label, boxes.length ? "" : "None has been added yet.", group);
    };
    const others = () => {
      const hidden = (parent, above) => parent.entries.flatMap(([key, value]) => {
        if (shown.includes(above + key)) return [];
        if (!shown.some((path) => path.startsWith(`${above}${key}.`))) return [above + key];
        return isMapping(value) ? hidden(value, `${above}${key}.`) : [];
      });
      const keys = hidden(owner, "");
      return element("p", { class: "note" }, keys.length && `Also set, under “Edit as text”: ${keys.join(", ")}.`);
    };
    return { owner, id, prefix, field, ticks, others };
  }
}
