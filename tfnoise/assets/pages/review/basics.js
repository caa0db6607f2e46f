// What the page knows, and the helpers that its other parts share. An item is an image's number on this page.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const DROP = -1; // in place of a class, as in Python
const OPEN = -2;

const flagged = new Set(data.flagged);
const outliers = new Set(data.outliers);
const flaws = new Map(data.poor);
const copyGroups = Map.groupBy(data.copies.map(([item]) => item), (_, place) => data.copies[place][1]);
const copies = new Map(data.copies.map(([item, group, area]) => [item, { group: copyGroups.get(group), area }]));

const decisions = new Map(); // item to {label, by, at}, for those that are safely stored
const pending = new Map(); // item to {label}, for those on their way
let ranking; // {order, score, suggested, unseen}; scores are in ten-thousandths

const storedLabel = (item) => decisions.get(item)?.label ?? OPEN;
const decisionOn = (item) => pending.get(item)?.label ?? storedLabel(item);
const isOpen = (item) => decisionOn(item) === OPEN;

const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Strings become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function tell(words) {
  byId("status").textContent = words;
}

/** Stays until it is called without words. */
function warn(words) {
  Object.assign(byId("alert"), { textContent: words ?? "", hidden: !words });
}

/** A browser may refuse a page its storage, or have no room left. */
function remember(key, text) {
  try {
    localStorage.setItem(key, text);
    return true;
  } catch {
    return false;
  }
}

function remembered() {
  try {
    return new Map(Object.entries(localStorage));
  } catch {
    return new Map();
  }
}
