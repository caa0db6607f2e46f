// Draws the page from the queue and the decisions.

const store = data.pictures ? new FileStore() : new ServedStore();
const COPIES_BESIDE = 5;
const FILM_BEFORE = 3;
const FILM_AFTER = 8;
const LOADED_AHEAD = 2;
const CARD = { height: 215, narrowHeight: 170, caption: 45, letter: 7.5, widest: 260 }; // in pixels
const LONGEST_NAME = Math.max(...data.names.map((name) => name.length));

const view = { isGrid: false, start: 0, columns: 1, rows: 1, selected: new Set() };
const pageSize = () => view.columns * view.rows;
const onPage = () => queue.show(view.start, view.start + pageSize());

// An image that stays on the screen keeps its element, so that it does not flicker.
let images = new Map();
let earlierImages;

function image(role, item, size = "picture") {
  const key = `${role} ${size} ${item}`;
  const made = earlierImages.get(key) ?? element("img", { alt: data.ids[item], src: store.address(size, item) });
  images.set(key, made);
  return made;
}

/** It covers the small one once it has arrived. Where there is no original, it never does. */
function largeImage(item) {
  const made = image("stage", item, "large");
  made.className = made.complete && made.naturalWidth ? "large" : "large absent";
  made.onload = () => made.classList.remove("absent");
  return made;
}

function outcome(item, label) {
  if (label === OPEN) return { style: "", words: "Undecided" };
  if (label === DROP) return { style: "drop", words: "Dropped" };
  if (label === data.labels[item]) return { style: "keep", words: `Kept as ${data.names[label]}` };
  return { style: "accept", words: `Changed to ${data.names[label]}` };
}

function mark(item, isLong) {
  if (pending.has(item)) return element("span", { className: "mark saving" }, "Saving…");
  if (isOpen(item)) return null;
  const { label, by, at } = decisions.get(item);
  const { style, words } = outcome(item, label);
  const when = new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const whole = `${words}${at < data.begunAt ? " in an earlier round" : ""}${by && ` by ${by}`}, ${when}`;
  return element("span", { className: `mark ${style}`, title: whole }, isLong ? whole : words);
}

/** A judge that came with a warning gets no percentages, as they would be believed. */
function doubt(item, isLong) {
  const { score } = queue.opinion(item);
  if (data.isDoubtful) return isLong ? `Score ${score.toFixed(2)}, but see the warning` : `score ${score.toFixed(2)}`;
  const share = score > 0.99 ? ">99%" : score < 0.01 ? "<1%" : `${Math.round(100 * score)}%`;
  return isLong ? `${share} likely to be mislabelled` : share;
}

function problems(item) {
  const others = (copies.get(item)?.group.length ?? 1) - 1;
  return [
    outliers.has(item) && "fits no class",
    flaws.get(item),
    others && `${number(others)} near ${others === 1 ? "copy" : "copies"}`,
  ].filter(Boolean);
}

const splitOf = (item) => (item < data.firstTest ? "train" : "test");
const chip = (words, style = "") => element("span", { className: `chip ${style}` }, words);

function thumbnail(role, item, properties, ...more) {
  return element("button", { tabIndex: -1, title: data.ids[item], ...properties }, image(role, item), ...more);
}

function examplesOf(label, besides) {
  const isSound = (item) => item !== besides && [OPEN, label].includes(decisionOn(item));
  return data.typical[label].filter(isSound);
}

function classPanel(style, title, label, item) {
  const examples = examplesOf(label, item).map((one) => thumbnail(style, one, { onclick: () => zoom(one) }));
  return element(
    "section",
    { className: `class ${style}` },
    element("small", {}, title),
    element("h2", { title: data.names[label] }, data.names[label]),
    element("div", { className: "examples" }, ...examples),
    element("small", { className: "legend" }, examples.length ? "Typical examples" : "No typical example"),
  );
}

function frame(item, hasCopies) {
  const isCurrent = item === queue.current;
  const area = copies.get(item)?.area;
  const size = area >= 1e5 ? `${(area / 1e6).toFixed(1)} MP` : `${number(area)} pixels`;
  return element(
    "figure",
    { className: isCurrent ? "current" : "" },
    thumbnail("stage", item, { onclick: () => (isCurrent ? zoom(item) : goTo(item)) }, data.hasLarger && largeImage(item), mark(item, !hasCopies)),
    hasCopies && element("figcaption", {}, element("b", {}, data.names[data.labels[item]]), element("br", {}), `${splitOf(item)}, ${size}`),
  );
}

function singleView(item) {
  const first = Math.max(0, queue.cursor - FILM_BEFORE);
  const film = queue.show(first, first + FILM_BEFORE + FILM_AFTER + 1).map((one) => {
    const style = pending.has(one) ? "" : outcome(one, storedLabel(one)).style;
    return thumbnail("film", one, { className: `${style} ${one === item ? "current" : ""}`, onclick: () => goTo(one) });
  });
  if (data.hasLarger) queue.show(queue.cursor + 1, queue.cursor + 1 + LOADED_AHEAD).forEach(largeImage);
  const group = copies.get(item)?.group ?? [item];
  const start = Math.max(0, group.indexOf(item) - COPIES_BESIDE);
  const frames = group.slice(start, start + COPIES_BESIDE + 1).map((one) => frame(one, group.length > 1));
  return element(
    "div",
    { className: "single" },
    classPanel("keep", "Labelled", data.labels[item], item),
    element(
      "section",
      { className: "stage" },
      element("div", { className: `frames of-${frames.length}` }, ...frames),
      element(
        "p",
        { className: "facts" },
        element("span", { id: "name", title: data.ids[item] }, data.ids[item]),
        splitOf(item) === "test" && chip("test image"),
        isOpen(item) && chip(doubt(item, true), isSuspect(item) ? "strong" : ""),
        ...problems(item).map((words) => chip(words, "strong")),
      ),
    ),
    classPanel("accept", "Suggested", queue.opinion(item).suggested, item),
    element("div", { className: "film" }, ...film),
  );
}

const isSuspect = (item) => flagged.has(item) || queue.opinion(item).score > 0.5;

function card(item) {
  const [given, suggested] = [data.labels[item], queue.opinion(item).suggested].map((label) => data.names[label]);
  const notes = [isOpen(item) && doubt(item, false), splitOf(item) === "test" && "test", ...problems(item)];
  const made = element(
    "div",
    { className: "card", role: "option", title: `${data.ids[item]}\n${given} → ${suggested}`, onclick: (event) => clickCard(item, event) },
    element("div", { className: "picture" }, image("card", item), mark(item, false)),
    element("b", {}, given),
    element("span", { className: "suggestion" }, `→ ${suggested}`),
    element("small", {}, notes.filter(Boolean).join(", ")),
  );
  made.ariaSelected = view.selected.has(item);
  made.classList.toggle("current", item === queue.current);
  made.classList.toggle("done", !isOpen(item));
  return made;
}

/** A page is what fits on the screen, so that no one decides on images that they have not seen. */
function gridView() {
  const { clientWidth, clientHeight } = byId("main");
  view.rows = Math.max(1, Math.round(clientHeight / (clientWidth < 600 ? CARD.narrowHeight : CARD.height)));
  const forNames = Math.min(CARD.widest, CARD.letter * (LONGEST_NAME + 4));
  view.columns = Math.max(2, Math.floor(clientWidth / Math.max(forNames, clientHeight / view.rows - CARD.caption)));
  if (queue.cursor < view.start || queue.cursor >= view.start + pageSize()) {
    view.start = Math.max(0, view.start + pageSize() * Math.floor((queue.cursor - view.start) / pageSize()));
  }
  view.selected = new Set(onPage().filter((item) => view.selected.has(item) && isOpen(item)));
  const made = element("div", { className: "cards", role: "listbox", ariaMultiSelectable: "true" }, ...onPage().map(card));
  made.style.gridTemplate = `repeat(${view.rows}, minmax(0, 1fr)) / repeat(${view.columns}, minmax(0, 1fr))`;
  return made;
}

function endView() {
  const skipped = queue.filter.isDecided ? [] : queue.items.filter(isOpen);
  const isPart = queue.filter.kind === "label" && data.ids.length < data.images;
  return element(
    "div",
    { className: "end" },
    element("h2", {}, queue.items.length ? "That is all of these" : "No image matches these filters"),
    isPart && element("p", {}, `This page has ${number(data.ids.length)} of the ${number(data.images)} images. Audit again with --labels=reviewed for the next.`),
    skipped.length && element("button", { onclick: () => goTo(skipped[0]) }, `Back to the ${number(skipped.length)} that you skipped`),
  );
}

function drawProgress() {
  const decided = [...decisions].filter(([, { label }]) => label !== OPEN).map(([item]) => item);
  let left = ranking.score.reduce((sum, score) => sum + score, 0);
  for (const item of decided) left -= ranking.score[item];
  left = Math.round(left / 10000 + ranking.unseen);
  const finished = decided.filter((item) => flagged.has(item)).length;
  byId("count").textContent = `${number(decided.length + store.decidedElsewhere())} decided`;
  byId("left").textContent = `${data.isDoubtful ? "perhaps" : "about"} ${counted(left, "wrong label")} left`;
  Object.assign(byId("bar"), { max: flagged.size || 1, value: flagged.size ? finished : 1 });
  byId("finished").hidden = !flagged.size || finished < flagged.size;
  byId("bar").title = `${number(finished)} of the ${number(flagged.size)} flagged images are decided`;
}

function drawFilters() {
  const { kind, isDecided, label, pair } = queue.filter;
  for (const [name, { problems }] of Object.entries(KINDS)) {
    byId(`kind-${name}`).lastChild.textContent = number(problems.filter((item) => storedLabel(item) === OPEN).length);
    byId(`kind-${name}`).ariaPressed = name === kind;
  }
  byId("by-class").textContent = label === null ? "Class" : data.names[label];
  byId("by-pair").textContent = pair === null ? "Pair" : pairWords(pair);
  const pressed = {
    "by-class": label !== null,
    "by-pair": pair !== null,
    undecided: !isDecided,
    decided: isDecided,
    single: !view.isGrid,
    grid: view.isGrid,
  };
  for (const [id, isPressed] of Object.entries(pressed)) byId(id).ariaPressed = isPressed;
}

const pairWords = (pair) => pair.map((label) => data.names[label]).join(" or ");

function drawActions() {
  const [item, many] = [queue.current, view.selected.size];
  const words =
    many || item === undefined
      ? { keep: `Keep ${many || ""}`, accept: `Accept ${many || ""}`, drop: `Drop ${many || ""}` }
      : { keep: `Keep ${data.names[data.labels[item]]}`, accept: `Make it ${data.names[queue.opinion(item).suggested]}`, drop: "Drop" };
  for (const [id, text] of Object.entries(words)) byId(id).firstChild.textContent = text.trim();
  for (const id of ["keep", "accept", "other", "drop", "forward"]) byId(id).disabled = item === undefined;
  byId("undo").disabled = !undoable.length;
  byId("back").disabled = (view.isGrid && item !== undefined ? view.start : queue.cursor) === 0;
  const place = view.isGrid ? `${number(view.start + 1)}–${number(view.start + onPage().length)}` : number(queue.cursor + 1);
  byId("place").textContent = item === undefined ? "End" : `${place} of ${number(queue.items.length)}`;
}

function draw() {
  [earlierImages, images] = [images, new Map()];
  if (queue.current === undefined || !view.isGrid) view.selected.clear();
  byId("selectors").hidden = !view.isGrid; // these three come before the grid measures its room
  drawProgress();
  drawFilters();
  byId("main").replaceChildren(queue.current === undefined ? endView() : view.isGrid ? gridView() : singleView(queue.current));
  drawActions();
}

function zoom(item) {
  const made = element("img", { alt: data.ids[item], src: store.address("original", item) });
  made.onclick = () => made.classList.toggle("whole");
  made.onload = () => byId("zoom-title").append(element("small", {}, ` ${made.naturalWidth} × ${made.naturalHeight}`));
  made.onerror = () => {
    Object.assign(made, { onerror: null, src: store.address("picture", item) });
    byId("zoom-title").append(element("small", {}, " as baked, for its file is not at hand:"));
  };
  byId("zoom-title").textContent = data.ids[item];
  byId("zoomed").replaceChildren(made);
  byId("zoom").showModal();
}
