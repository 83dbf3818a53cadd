// Looks answers up and shows them. It knows no rule: they were all applied when the page was made.
"use strict";

const byId = (id) => document.getElementById(id);
const answers = JSON.parse(byId("answers").textContent);
const [gpu, driver, framework] = ["gpu", "driver", "framework"].map(byId);
const rows = [...byId("fitting").children];
const chips = [...document.querySelectorAll(".machines button")];
const noun = byId("fitting").dataset.noun;
const WORDS = { native: "Native", jit: "JIT", no: "No" };
let machine;

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function columns() {
  return answers.grid[gpu.selectedOptions[0]?.dataset.like];
}

function offerDrivers(wanted) {
  const branches = Object.keys(columns() ?? {}).filter(Boolean).reverse();
  driver.replaceChildren(new Option(machine?.driver ?? "Any", ""), ...branches.map((one) => new Option(one)));
  driver.value = branches.includes(wanted) ? wanted : "";
  driver.disabled = !branches.length;
}

function picked() {
  if (machine) return machine;
  if (!gpu.value) return { gpus: [] };
  return { driver: driver.value, gpus: [{ name: gpu.value, column: columns()[driver.value] }] };
}

function fitAt(column, index) {
  const [runs, verdict, reasons] = answers.fits[column[answers.judges[index]]];
  return { runs, verdict, reasons: reasons.map((text) => answers.texts[text]) };
}

function showRow(row, fits) {
  const differ = fits.some((fit) => fit.runs !== fits[0].runs || fit.verdict !== fits[0].verdict);
  const badges = (differ ? fits : fits.slice(0, 1)).map(({ runs, verdict, name }) => {
    const words = WORDS[runs] + (verdict === "untested" ? ", untested" : "");
    return element("span", differ ? `${name}: ${words}` : words, `badge ${runs}`);
  });
  const reasons = new Set(fits.flatMap((fit) => fit.reasons));
  row.querySelector(".badges").replaceChildren(...badges);
  row.querySelector(".reasons").replaceChildren(...[...reasons].map((one) => element("li", one)));
}

function showFields(fields) {
  const pairs = fields.map(([heading, text]) => {
    const pair = element("div", "");
    pair.append(element("dt", heading), element("dd", text));
    return pair;
  });
  byId("about").replaceChildren(...pairs);
  byId("about").hidden = !pairs.length;
}

function show() {
  const pick = picked();
  showFields(pick.fields ?? []);
  const [native, partly, unfit] = [[], [], []];
  rows.forEach((row, index) => {
    if (framework.value && framework.value !== row.dataset.framework) return;
    const fits = pick.gpus.map(({ name, column }) => ({ name, ...fitAt(column, index) }));
    const all = (runs) => fits.length && fits.every((fit) => fit.runs === runs);
    showRow(row, fits);
    (all("no") ? unfit : all("native") ? native : partly).push(row);
  });
  const fitting = [...native, ...partly];
  byId("fitting").replaceChildren(...fitting);
  byId("unfit").replaceChildren(...unfit);
  byId("others").hidden = !unfit.length;
  byId("caveat").hidden = !pick.gpus.length;
  chips.forEach((chip) => chip.setAttribute("aria-pressed", chip.value === machine?.name));
  byId("summary").textContent = summary(pick, fitting.length, unfit.length);
}

function summary(pick, fitting, others) {
  const total = fitting + others;
  const count = `${total} ${noun}${total === 1 ? "" : "s"}`;
  if (!pick.gpus.length) return count;
  const gpus = pick.gpus.map((one) => one.name).join(" or ");
  const drivers = pick.driver ? `driver ${pick.driver}` : "a suitable driver";
  const target = pick.name ? `${pick.name} (${gpus}, ${drivers})` : `${gpus} with ${drivers}`;
  return `${fitting} of ${count} ${fitting === 1 ? "fits" : "fit"} ${target}`;
}

// The address holds the choice, so that it can be bookmarked and sent to others.
function remember() {
  const choice = { machine: machine?.name, gpu: gpu.value, driver: driver.value, framework: framework.value };
  const given = Object.entries(choice).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
  show();
}

function recall() {
  const choice = new URLSearchParams(location.hash.slice(1));
  machine = answers.machines.find((one) => one.name === choice.get("machine"));
  gpu.value = machine ? "" : choice.get("gpu");
  framework.value = choice.get("framework");
  for (const select of [gpu, framework]) select.selectedIndex = Math.max(select.selectedIndex, 0);
  offerDrivers(choice.get("driver"));
  show();
}

async function copy(button) {
  const code = button.previousElementSibling;
  let done = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // A page served over plain HTTP, as in many labs, has no navigator.clipboard.
    getSelection().selectAllChildren(code);
    done = document.execCommand("copy");
  }
  button.textContent = byId("status").textContent = done ? "Copied" : "Selected";
  setTimeout(() => {
    button.textContent = "Copy";
    byId("status").textContent = "";
  }, 1500);
}

gpu.addEventListener("change", () => {
  machine = undefined;
  offerDrivers(driver.value);
});
byId("picker").addEventListener("change", remember);
for (const chip of chips) {
  chip.addEventListener("click", () => {
    const its = answers.machines.find((one) => one.name === chip.value);
    machine = machine === its ? undefined : its;
    gpu.value = "";
    offerDrivers("");
    remember();
  });
}
for (const button of document.querySelectorAll(".command button")) {
  button.addEventListener("click", () => copy(button));
  button.hidden = false;
}
byId("caveat").querySelector("a").addEventListener("click", (event) => {
  event.preventDefault(); // which would put the anchor in the place of the choice
  byId("levels").focus();
});
addEventListener("hashchange", recall);
byId("picker").hidden = false;
recall();
