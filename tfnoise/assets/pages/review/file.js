// The store of report.html: the browser's storage, and files that are saved from it.
//
// A record is a row of such a file. Each has a storage key of its own, so that two tabs never write over each other,
// and names its picture by a hash, so that it outlives this audit.

class FileStore {
  static COLUMNS = ["id", "given", "decision", "annotator", "decided_at", "dataset_version", "file_hash"];
  prefix = `tfnoise:${data.scope}:`;
  records = new Map();
  labels = new Map([["", OPEN], ...Object.entries(data.words).map(([label, word]) => [word, Number(label)])]);
  // A star marks a file that has an identical twin. Only its id tells it from that.
  exact = new Map(data.ids.map((id, item) => [FileStore.key({ id, file_hash: data.hashes[item] }), item]));
  single = new Map(data.hashes.map((hash, item) => [hash, item]).filter(([hash]) => !hash.endsWith("*")));
  isAtRisk = false;

  static key = (record) => `${record.file_hash.replace("*", "")}:${record.id}`;

  async open(onNews) {
    ranking = data.ranking;
    for (const [item, label, by, at] of data.decisions) decisions.set(item, { label, by, at });
    this.readStorage();
    addEventListener("storage", () => onNews(this.readStorage()));
    addEventListener("beforeunload", (event) => this.isAtRisk && event.preventDefault());
    byId("save").onclick = () => this.save();
    byId("load").onclick = () => byId("file").click();
    byId("file").onchange = async ({ target }) => {
      for (const file of [...target.files]) onNews(this.load(file.name, await file.text()));
      target.value = "";
    };
  }

  async record(changes, by) {
    this.readStorage();
    const refused = changes.filter(([item, label, seen]) => ![label, seen].includes(storedLabel(item)));
    for (const [item, label] of changes.filter(([item, , seen]) => storedLabel(item) === seen)) {
      const at = Math.max(Date.now(), (decisions.get(item)?.at ?? 0) + 1); // a clock may be set back
      this.keep(this.recordOf(item, { label, by, at }));
    }
    byId("save").classList.add("due");
    return refused.map(([item]) => item);
  }

  /** How many images are decided that this page lacks, such as those that an earlier round dropped. */
  decidedElsewhere() {
    const imported = new Set(data.decidedElsewhere);
    const others = [...this.records.values()].filter((record) => record.decision && this.itemOf(record) === undefined);
    return data.decidedElsewhere.length + others.filter((record) => !imported.has(record.file_hash)).length;
  }

  address(size, item) {
    return data.pictures[item];
  }

  recordOf(item, { label, by, at }) {
    return {
      id: data.ids[item],
      given: data.words[data.labels[item]],
      decision: data.words[label] ?? "",
      annotator: by,
      decided_at: new Date(at).toISOString(),
      dataset_version: `v${data.version}`,
      file_hash: data.hashes[item],
    };
  }

  /** Undefined if this page lacks the picture or the class, or the source has given it another label since. */
  itemOf(record) {
    const item = this.exact.get(FileStore.key(record)) ?? this.single.get(record.file_hash);
    const holds = [record.given, record.decision].includes(data.words[data.labels[item]]);
    return holds && this.labels.has(record.decision) ? item : undefined;
  }

  /** Of two decisions on one picture, the later holds. Returns the item, if it has changed. */
  take(record) {
    const [key, at, item] = [FileStore.key(record), Date.parse(record.decided_at), this.itemOf(record)];
    if (Date.parse(this.records.get(key)?.decided_at) > at) return [];
    this.records.set(key, record);
    if (item === undefined || decisions.get(item)?.at > at) return [];
    const [before, label] = [storedLabel(item), this.labels.get(record.decision)];
    decisions.set(item, { label, by: record.annotator, at });
    return label === before ? [] : [item];
  }

  keep(record) {
    const [key, news] = [FileStore.key(record), this.take(record)];
    if (!remember(this.prefix + key, JSON.stringify(this.records.get(key)))) {
      this.isAtRisk = true;
      warn("This browser does not keep your decisions. Press Save before you close the page.");
    }
    return news;
  }

  readStorage() {
    const own = [...remembered()].filter(([key]) => key.startsWith(this.prefix));
    return own.flatMap(([, text]) => this.take(JSON.parse(text)));
  }

  save() {
    this.readStorage();
    const rows = [
      ...[...decisions].map(([item, decision]) => this.recordOf(item, decision)),
      ...[...this.records.values()].filter((record) => this.itemOf(record) === undefined),
    ];
    if (!rows.length) return tell("There are no decisions to save yet.");
    const listed = new Set(rows.map((row) => row.id));
    const carried = data.carried.filter(([id]) => !listed.has(id));
    const all = [...rows, ...carried.map(([id, given]) => ({ id, given, dataset_version: `v${data.version}` }))];
    const text = toCsv([FileStore.COLUMNS, ...all.map((row) => FileStore.COLUMNS.map((name) => row[name] ?? ""))]);
    // A browser renames a download whose name is taken, and the command below would then import the earlier file.
    const time = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
    const name = `decisions-${time}-${crypto.getRandomValues(new Uint16Array(1))[0].toString(16)}.csv`;
    element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: name }).click();
    byId("saved-name").textContent = name;
    byId("command").textContent = data.command + name;
    byId("saved").showModal();
    byId("save").classList.remove("due");
    this.isAtRisk = false;
  }

  load(name, text) {
    const rows = fromCsv(text).filter((row) => row.file_hash && !Number.isNaN(Date.parse(row.decided_at)));
    const records = rows.map((row) => Object.fromEntries(FileStore.COLUMNS.map((name) => [name, row[name] ?? ""])));
    const here = records.filter((record) => this.itemOf(record) !== undefined).length;
    if (!here) {
      warn(`${name} has no decisions that were saved from a page with these images. Nothing was loaded.`);
      return [];
    }
    warn();
    this.readStorage();
    const news = records.flatMap((record) => this.keep(record));
    const rest = here < records.length ? ` ${number(records.length - here)} for other images will be saved too.` : "";
    tell(`Loaded ${counted(news.length, "new decision")}.${rest}`);
    return news;
  }
}

// As in tables.py, an apostrophe keeps a spreadsheet from running a cell as a formula.
function toCsv(rows) {
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  return "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\n").join("");
}

/** Rows by their headings. A spreadsheet may have changed the separator, the quotes and the line ends. */
function fromCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, bare, end] of text.matchAll(cells)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? bare).replace(/^'(?='*[=+\-@\t\r])/, ""));
    if (end !== separator) rows.push([]);
  }
  const [header, ...body] = rows;
  return body.map((row) => Object.fromEntries(header.map((name, place) => [name.trim().toLowerCase(), row[place]])));
}
