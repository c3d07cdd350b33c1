// Sends the form to the API as it is typed in, and keeps it in the address.

import { Refused, byId, clearInvalid, element, latest, markInvalid, send } from "./common.js";

const form = byId("form");

function query() {
  for (const field of form.querySelectorAll("[data-needs]")) {
    field.hidden = String(Boolean(byId(field.dataset.needs).value)) !== field.dataset.filled;
    field.querySelector("[name]").disabled = field.hidden;
  }
  return new URLSearchParams(new FormData(form));
}

// An answer to other figures must not stay on show.
function showErrors(errors) {
  const others = [];
  for (const { field, message } of errors) {
    const note = byId(`${field}-error`);
    if (note) markInvalid(byId(field), note, message);
    else others.push(element("p", { class: "error" }, message));
  }
  const title = others.length ? "No answer." : "No answer: see the marked field.";
  byId("answer").replaceChildren(element("p", { class: "verdict" }, title), ...others);
}

const answer = latest(async () => {
  try {
    const result = await send(`${form.dataset.api}?${query()}`).finally(() => clearInvalid(form));
    byId("answer").innerHTML = result.display;
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    showErrors(error.errors);
  }
  byId("brief").textContent = document.querySelector(".verdict").textContent;
});

form.addEventListener("input", () => {
  answer();
  history.replaceState(null, "", `?${query()}`);
});
form.addEventListener("submit", (event) => event.preventDefault());
answer();
