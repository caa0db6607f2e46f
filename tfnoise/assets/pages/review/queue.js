// Which images come up, and in what order. Nothing that has been on the screen moves until a filter changes.

const KINDS = {
  label: { words: "Labels", problems: data.flagged, members: () => ranking.order },
  copies: { words: "Copies", problems: [...copyGroups].sort(([a], [b]) => a - b).flatMap(([, group]) => group) },
  outlier: { words: "Outliers", problems: data.outliers },
  poor: { words: "Poor quality", problems: [...flaws.keys()] },
};

const queue = {
  filter: { kind: "label", isDecided: false, label: null, pair: null },
  items: [],
  cursor: 0, // one past the last item, at the end
  seen: 0, // how many of the items have been on the screen
  opinions: new Map(), // the score and suggestion that each of those was shown with

  get current() {
    return this.items[this.cursor];
  },

  opinion(item) {
    return this.opinions.get(item) ?? { score: ranking.score[item] / 10000, suggested: ranking.suggested[item] };
  },

  /** The items in these places, which are about to be shown. */
  show(start, end) {
    const items = this.items.slice(Math.max(0, start), end);
    this.seen = Math.max(this.seen, Math.min(end, this.items.length));
    for (const item of items) this.opinions.set(item, this.opinion(item));
    return items;
  },

  matching() {
    const { kind, isDecided, label, pair } = this.filter;
    const found = (KINDS[kind].members?.() ?? KINDS[kind].problems).filter(
      (item) =>
        isOpen(item) !== isDecided &&
        (label === null || data.labels[item] === label) &&
        (pair === null || (pair.includes(data.labels[item]) && pair.includes(ranking.suggested[item]))),
    );
    const time = (item) => decisions.get(item)?.at ?? Date.now();
    return isDecided ? found.sort((one, other) => time(other) - time(one)) : found;
  },

  refilter(changes) {
    Object.assign(this.filter, changes);
    Object.assign(this, { items: this.matching(), cursor: 0, seen: 0, opinions: new Map() });
  },

  /** Puts the unseen items in the ranking's present order, without those that were decided meanwhile. */
  reorder() {
    const seen = new Set(this.items.slice(0, this.seen));
    this.items = [...seen].concat(this.matching().filter((item) => !seen.has(item)));
  },

  /** An item that is not among those seen joins them at the cursor. */
  goTo(item) {
    const place = this.items.indexOf(item);
    if (place >= 0 && place < this.seen) {
      this.cursor = place;
      return;
    }
    if (place >= 0) this.items.splice(place, 1);
    this.items.splice(this.cursor, 0, item);
    this.seen += 1;
  },

  /** The first place from `start` on that still wants a look. */
  next(start) {
    let place = start;
    while (place < this.items.length && !this.filter.isDecided && !isOpen(this.items[place])) place += 1;
    return Math.min(place, this.items.length);
  },
};
