// One list to choose from by typing, arrows or mouse. Nothing is chosen until Enter or a click.

const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();

/** Each option is {value, words, note, picture}. */
function pick(title, options, onChosen) {
  const [dialog, search, list] = ["picker", "search", "options"].map(byId);
  const rows = options.map((option, place) => ({
    text: folded(option.words),
    choose: () => {
      dialog.close();
      search.blur(); // or the next key could still be typed into it
      onChosen(option.value);
    },
    node: element(
      "li",
      { id: `option-${place}`, role: "option", onclick: () => rows[place].choose() },
      option.picture && element("img", { loading: "lazy", alt: "", src: option.picture }),
      element("span", {}, option.words),
      element("small", {}, option.note),
    ),
  }));
  let found, active;

  function highlight(place) {
    found[active]?.node.removeAttribute("aria-selected");
    active = Math.max(0, Math.min(place, found.length - 1));
    found[active]?.node.setAttribute("aria-selected", "true");
    found[active]?.node.scrollIntoView({ block: "nearest" });
    search.setAttribute("aria-activedescendant", found[active]?.node.id ?? "");
  }

  search.oninput = () => {
    const typed = folded(search.value.trim());
    const distance = ({ text }) => (!typed || text === typed ? 0 : text.startsWith(typed) ? 1 : 2);
    found?.[active]?.node.removeAttribute("aria-selected");
    found = rows.filter(({ text }) => typed.split(/\s+/).every((word) => text.includes(word)));
    found.sort((one, other) => distance(one) - distance(other));
    list.replaceChildren(...found.map((row) => row.node));
    highlight(0);
  };
  search.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 8, PageUp: -8 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) highlight(active + step);
    else found[active]?.choose();
  };
  byId("picker-title").textContent = title;
  search.value = "";
  dialog.showModal();
  search.oninput();
}
