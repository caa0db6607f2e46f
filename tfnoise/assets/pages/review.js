const PER_PAGE = 60;
const DROP = -1;
const byId = (id) => document.getElementById(id);
const pages = Math.ceil(data.suspects.length / PER_PAGE);
let page = 0;
let isSaved = true;
let decisions = new Map(); // an image's id to a class's index, or DROP
try {
  decisions = new Map(JSON.parse(localStorage.getItem(data.key)));
} catch {} // some browsers give local files no storage; leaving the page then warns of unsaved work

function decide(changes) {
  for (const [id, label] of changes) {
    if (label === undefined) decisions.delete(id);
    else decisions.set(id, label);
  }
  isSaved = false;
  try {
    localStorage.setItem(data.key, JSON.stringify([...decisions]));
  } catch {}
  for (const card of byId("cards").children) card.refresh();
  showCount();
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // strings become text, never markup
  return made;
}

function card(suspect) {
  const { id, given, suggested } = suspect;
  const choices = new Map([[given, `Keep ${data.names[given]}`]]);
  if (suggested !== given) choices.set(suggested, `Make it ${data.names[suggested]}`);
  choices.set(DROP, "Drop");
  const buttons = [...choices].map(([label, words]) =>
    element("button", { label, onclick: () => decide([[id, decisions.get(id) === label ? undefined : label]]) }, words),
  );
  const others = element(
    "select",
    { ariaLabel: "Another class", onchange: () => decide([[id, others.value === "" ? undefined : Number(others.value)]]) },
    new Option("Another class", ""),
    ...data.names.map((name, index) => new Option(name, index)),
  );
  const made = element(
    "div",
    { className: "card" },
    element("img", { src: suspect.picture, alt: id }),
    element("small", {}, `${id}: ${Math.round(100 * suspect.score)}% wrong${suspect.flagged ? "" : ", not flagged"}`),
    ...buttons,
    others,
  );
  made.refresh = () => {
    const label = decisions.get(id);
    const isOther = label !== undefined && !choices.has(label);
    for (const button of buttons) button.setAttribute("aria-pressed", button.label === label);
    others.value = isOther ? label : "";
    others.classList.toggle("chosen", isOther);
    made.classList.toggle("decided", label !== undefined);
  };
  made.refresh();
  return made;
}

const onPage = () => data.suspects.slice(page * PER_PAGE, (page + 1) * PER_PAGE);

function showCount() {
  byId("count").textContent = `${decisions.size} decided`;
}

function turnTo(number) {
  page = number;
  byId("cards").replaceChildren(...onPage().map(card));
  byId("page").textContent = `${page + 1} of ${pages}`;
  byId("back").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
}

// As in tables.py, an apostrophe keeps a spreadsheet from running a cell as a formula.
const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

function save() {
  const written = (label) => (label === undefined ? "" : data.words[label]);
  const givens = new Map([...data.suspects.map(({ id, given }) => [id, written(given)]), ...data.carried]);
  const ids = new Set([...givens.keys(), ...decisions.keys()]); // an earlier audit may have shown other images
  const row = (id) => [id, givens.get(id) ?? "", written(decisions.get(id)), `v${data.version}`];
  const rows = [["id", "given", "decision", "dataset_version"], ...[...ids].map(row)];
  const file = new Blob(["\ufeff", ...rows.map((row) => row.map(cell).join(",") + "\n")], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "decisions.csv" }).click();
  isSaved = true;
}

for (const [id, step] of [["back", -1], ["next", 1]]) {
  byId(id).onclick = () => {
    turnTo(page + step);
    byId("cards").previousElementSibling.previousElementSibling.scrollIntoView();
  };
}
byId("accept").onclick = () =>
  decide(onPage().filter((one) => one.flagged && !decisions.has(one.id)).map((one) => [one.id, one.suggested]));
byId("save").onclick = save;
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
turnTo(0);
showCount();
