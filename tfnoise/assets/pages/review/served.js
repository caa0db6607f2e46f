// The store of a served page: the server, which answers only once a decision is on its disk.

class ServedStore {
  static POLL_MILLISECONDS = 1000;
  revision = 0;
  isLost = false;

  /** `onNews` takes the items that were decided elsewhere. */
  async open(onNews, onRanking) {
    const [answer, first] = await Promise.all([this.ask("decisions"), this.ask("ranking")]);
    this.take(answer);
    ranking = first;
    const poll = async () => {
      try {
        const answer = await this.ask("decisions");
        const news = this.take(answer);
        if (this.isLost) warn();
        this.isLost = false;
        if (news.length) onNews(news);
        if (answer.ranked > ranking.revision) onRanking(await this.ask("ranking"));
      } catch (error) {
        if (!this.isLost) warn(error.message);
        this.isLost = true;
      }
    };
    const keepPolling = async () => {
      if (!document.hidden) await poll();
      setTimeout(keepPolling, ServedStore.POLL_MILLISECONDS);
    };
    setTimeout(keepPolling, ServedStore.POLL_MILLISECONDS);
    addEventListener("focus", poll);
  }

  /** Each change is [item, label, the label that the page had]. Returns the items that were decided meanwhile. */
  async record(changes, by) {
    const headers = { "Content-Type": "application/json" };
    const answer = await this.ask("decisions", { method: "POST", headers, body: JSON.stringify({ changes, by }) });
    this.take(answer);
    return answer.refused;
  }

  decidedElsewhere() {
    return data.decidedElsewhere.length;
  }

  address(size, item) {
    return `${size}/${item}${location.search}`;
  }

  async ask(path, options) {
    const response = await fetch(`${path}${location.search}&since=${this.revision}`, options).catch(() => null);
    if (!response || response.status === 403) {
      throw new Error("The server has stopped. What is shown as decided is safe. Run tfnoise review again, and open the address that it prints.");
    }
    if (response.status === 507) throw new Error(`The server cannot use its disk: ${(await response.json()).error}.`);
    if (!response.ok) throw new Error(`The server failed (${response.status}). Its terminal says why.`);
    return response.json();
  }

  take(answer) {
    if (answer.revision <= this.revision) return []; // a later answer has overtaken it
    this.revision = answer.revision;
    const news = answer.decisions.filter(([item, label]) => label !== decisionOn(item));
    for (const [item, label, by, at] of answer.decisions) decisions.set(item, { label, by, at });
    return news.map(([item]) => item);
  }
}
