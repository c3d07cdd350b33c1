// Talking to the API, and making elements. Users' text enters a page only as text.

export class Refused extends Error {
  constructor(errors) {
    super(errors.map((error) => error.message).join("\n"));
    this.errors = errors;
  }
}

export async function send(url, options = {}) {
  let reply;
  try {
    reply = await fetch(url, { ...options, headers: { "X-Errors": "in-body" } });
  } catch {
    const files = options.body ? ", or a file has changed since you chose it; choose it again" : "";
    throw new Refused([{ message: `gpuplan serve is not running${files}` }]);
  }
  if (reply.headers.has("Content-Disposition") || reply.status === 204) return reply;
  const bug = { errors: [{ message: "gpuplan met a bug of its own; its terminal has the details" }] };
  const body = await reply.json().catch(() => bug);
  if (body.errors?.length) throw new Refused(body.errors);
  return body;
}

// Runs `work` one call at a time, and once more if it was asked for meanwhile.
export function latest(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value || value === "") made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

export function save(blob, download) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const byId = (id) => document.getElementById(id);
