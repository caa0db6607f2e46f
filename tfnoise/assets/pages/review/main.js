// What keys and clicks do.

const WHO = "tfnoise-name";
const undoable = []; // the changes of each of this tab's steps
let sending = Promise.resolve();
let failures = 0;

/** The page moves on at once, but shows a decision as made only when the store has it. Changes go one at a time. */
function send(changes, onFailure) {
  const [failuresBefore, by] = [failures, byId("who").value.trim()];
  const waiting = changes.map(([item, label]) => pending.set(item, { label }).get(item));
  sending = sending.then(async () => {
    try {
      if (failures !== failuresBefore) return onFailure(); // it may build on the one that failed
      if (!store.isAtRisk) warn();
      report(changes, await store.record(changes, by));
    } catch (error) {
      failures += 1;
      onFailure();
      queue.goTo(changes[0][0]);
      tell("");
      warn(`Your last decision was not saved. ${error.message}`);
    } finally {
      for (const [place, [item]] of changes.entries()) if (pending.get(item) === waiting[place]) pending.delete(item);
      draw();
    }
  });
}

function report(changes, refused) {
  const [[item, label]] = changes;
  if (refused.length) {
    const rest = refused.length > 1 ? ` and ${number(refused.length - 1)} more` : "";
    warn(`Another tab had just decided ${data.ids[refused[0]]}${rest}, and that stands. To change it, go back and decide again.`);
  }
  const made = changes.length - refused.length;
  tell(!made ? "" : changes[1] ? `Saved: ${counted(made, "image")}` : `${outcome(item, label).words}: ${data.ids[item]}`);
}

/** For the selected images, which are all undecided, or else for the one at the cursor. */
const targets = () => (view.selected.size ? [...view.selected] : queue.items.slice(queue.cursor, queue.cursor + 1));

function decide(labelFor, items = targets()) {
  if (!items.length) return;
  const changes = items.map((item) => [item, labelFor(item), decisionOn(item)]).filter(([, label, seen]) => label !== seen);
  if (changes.length) {
    undoable.push(changes);
    send(changes, () => undoable.includes(changes) && undoable.splice(undoable.indexOf(changes), 1));
  }
  if (labelFor(items[0]) !== OPEN) moveOn();
  draw();
}

/** A page of the grid turns only when nothing on it is left. */
function moveOn() {
  const isBulk = view.selected.size > 0;
  view.selected.clear();
  const next = queue.next(isBulk ? view.start : queue.cursor + 1);
  const leavesPage = view.isGrid && !queue.filter.isDecided && next >= view.start + onPage().length;
  queue.cursor = leavesPage ? queue.next(view.start) : next;
}

function undo() {
  const changes = undoable.pop();
  if (!changes) return;
  send(changes.map(([item, label, seen]) => [item, seen, label]), () => undoable.push(changes));
  view.selected.clear();
  goTo(changes[0][0]);
}

function goTo(item) {
  queue.goTo(item);
  draw();
}

function move(step) {
  queue.cursor = Math.max(0, Math.min(queue.cursor + step, queue.items.length - (view.isGrid && queue.items.length > 0)));
  draw();
}

function turn(direction) {
  if (view.isGrid && queue.current !== undefined) queue.cursor = view.start;
  move(view.isGrid ? direction * pageSize() : direction);
}

function layOut(isGrid) {
  Object.assign(view, { isGrid, start: queue.cursor });
  draw();
}

function refilter(changes) {
  queue.refilter(changes);
  Object.assign(view, { start: 0, selected: new Set() });
  draw();
}

/** The second time, it unselects them. */
function select(items) {
  const open = items.filter(isOpen);
  const change = open.every((item) => view.selected.has(item)) ? "delete" : "add";
  for (const item of open) view.selected[change](item);
  draw();
}

function clickCard(item, event) {
  const [from, to] = [queue.cursor, queue.items.indexOf(item)];
  queue.cursor = to;
  if (event.detail === 2) layOut(false);
  else select(event.shiftKey ? queue.items.slice(Math.min(from, to), Math.max(from, to) + 1) : [item]);
}

function classOptions(noteFor) {
  return data.names.map((words, value) => {
    const [example] = data.typical[value];
    return { value, words, note: noteFor(value), picture: example === undefined ? null : store.address("picture", example) };
  });
}

function chooseClass() {
  const items = targets();
  if (!items.length) return;
  const notes = items[1] === undefined ? { [queue.opinion(items[0]).suggested]: "suggested", [data.labels[items[0]]]: "its label" } : {};
  const title = items.length > 1 ? `The class of ${counted(items.length, "image")}` : "Its class";
  pick(title, classOptions((label) => notes[label]), (label) => decide(() => label, items.length > 1 ? items.filter(isOpen) : items));
}

function filterByClass() {
  const groups = Map.groupBy(KINDS[queue.filter.kind].problems.filter(isOpen), (item) => data.labels[item]);
  const options = classOptions((label) => groups.has(label) && `${number(groups.get(label).length)} to check`);
  pick("Images labelled as", [{ value: null, words: "Any class" }, ...options], (label) => refilter({ label, pair: null }));
}

function filterByPair() {
  const pairOf = (item) => [data.labels[item], ranking.suggested[item]].sort((one, other) => one - other).join();
  const groups = Map.groupBy(KINDS[queue.filter.kind].problems.filter(isOpen), pairOf);
  for (const key of data.confused.map(String)) groups.set(key, groups.get(key) ?? []);
  const options = [...groups].sort(([, one], [, other]) => other.length - one.length).map(([key, items]) => {
    const value = key.split(",").map(Number);
    return { value, words: pairWords(value), note: items.length ? `${number(items.length)} to check` : "hard to tell apart" };
  });
  pick("Labelled as one, and suggested as the other", [{ value: null, words: "Any pair" }, ...options], (pair) => refilter({ pair, label: null }));
}

function onNews(items) {
  if (!items.length) return;
  queue.reorder();
  if (items.includes(queue.current) && !byId("picker").open) queue.cursor = queue.next(queue.cursor);
  draw();
}

function onRanking(latest) {
  ranking = latest;
  const wasAtTheEnd = queue.current === undefined;
  queue.reorder();
  if (wasAtTheEnd) queue.cursor = queue.items.length;
  drawProgress();
}

const DECIDING = {
  keep: () => decide((item) => data.labels[item]),
  accept: () => decide((item) => queue.opinion(item).suggested),
  other: chooseClass,
  drop: () => decide(() => DROP),
  undo,
};
const BUTTONS = {
  back: () => turn(-1),
  forward: () => turn(1),
  "select-flagged": () => select(onPage().filter(isSuspect)),
  "select-all": () => select(onPage()),
  "by-class": filterByClass,
  "by-pair": filterByPair,
  undecided: () => refilter({ isDecided: false }),
  decided: () => refilter({ isDecided: true }),
  single: () => layOut(false),
  grid: () => layOut(true),
  "show-summary": () => byId("summary").showModal(),
  "show-keys": () => byId("keys").showModal(),
};
const KEYS = {
  k: DECIDING.keep,
  a: DECIDING.accept,
  c: DECIDING.other,
  d: DECIDING.drop,
  1: DECIDING.keep,
  2: DECIDING.accept,
  3: DECIDING.other,
  4: DECIDING.drop,
  u: undo,
  backspace: () => decide(() => OPEN),
  arrowleft: () => move(-1),
  arrowright: () => move(1),
  o: () => queue.current !== undefined && zoom(queue.current),
  g: () => layOut(!view.isGrid),
  "?": BUTTONS["show-keys"],
};
const GRID_KEYS = {
  arrowup: () => move(-view.columns),
  arrowdown: () => move(view.columns),
  pageup: BUTTONS.back,
  pagedown: BUTTONS.forward,
  " ": () => select(queue.items.slice(queue.cursor, queue.cursor + 1)),
  f: BUTTONS["select-flagged"],
  s: BUTTONS["select-all"],
  escape: () => select([...view.selected]),
  enter: BUTTONS.single,
};

function onKey(event) {
  const key = event.key.toLowerCase();
  if (byId("zoom").open && key === "o" && !event.repeat) return byId("zoom").close();
  if (event.defaultPrevented || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target === byId("who")) return key === "enter" && event.target.blur();
  if (event.target.matches("button:focus-visible") && [" ", "enter"].includes(key)) return;
  const action = event.ctrlKey || event.metaKey ? key === "z" && !event.shiftKey && undo : (view.isGrid && GRID_KEYS[key]) || KEYS[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action(); // a key that is held must not decide on images unseen
}

async function start() {
  await store.open(onNews, onRanking);
  for (const [kind, { words, problems }] of Object.entries(KINDS)) {
    const properties = { id: `kind-${kind}`, disabled: kind !== "label" && !problems.length, onclick: () => refilter({ kind }) };
    byId("kinds").append(element("button", properties, words, element("small", {})));
  }
  for (const [id, action] of Object.entries(BUTTONS)) byId(id).onclick = action;
  // The second click of a double click would fall on the next image.
  for (const [id, action] of Object.entries(DECIDING)) byId(id).onclick = (event) => event.detail < 2 && action();
  for (const dialog of document.querySelectorAll("dialog")) dialog.closedBy = "any";
  byId("who").value = remembered().get(WHO) ?? data.user ?? "";
  byId("who").onchange = ({ target }) => remember(WHO, target.value);
  addEventListener("keydown", onKey);
  // A button that a mouse has pressed takes no focus, so that Space and Enter stay the page's.
  addEventListener("mousedown", (event) => {
    if (!event.target.closest("button")) return;
    event.preventDefault();
    byId("who").blur();
  });
  addEventListener("resize", draw);
  addEventListener("beforeunload", (event) => pending.size && event.preventDefault());
  refilter({});
}

start().catch((error) => warn(error.message));
