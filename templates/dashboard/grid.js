// The accuracy grid: a column for each day that has results, or for several days where they do not fit.

const CELL_PIXELS = { least: 18, most: 44, between: 2 };

class Grid {
  constructor(table) {
    this.card = table;
    this.message = table.createCaption();
  }

  async load() {
    this.accuracy = await load(site.accuracy);
  }

  draw({ start, end }) {
    const { days, states, rows } = this.accuracy;
    const legend = states.map((state) => document.querySelector(`[data-state=${state}]`).children);
    const within = [...days.keys()].filter((at) => (days[at] + 1) * DAY > (start ?? -Infinity) && days[at] * DAY <= (end ?? Infinity));
    const head = this.card.tHead.rows[0];
    const room = this.card.parentElement.clientWidth - head.firstElementChild.offsetWidth - getComputedStyle(head).getPropertyValue("--last-width");
    const size = Math.ceil(within.length / Math.max(Math.floor(room / CELL_PIXELS.least), 1));
    const columns = [];
    for (let last = within.length; last > 0; last -= size) columns.unshift(within.slice(Math.max(last - size, 0), last));
    this.card.style.setProperty("--day-width", `${Math.min(Math.floor(room / columns.length), CELL_PIXELS.most) - CELL_PIXELS.between}px`);
    const titles = columns.map((some) => [...new Set([some[0], some.at(-1)])].map((at) => dayText(days[at] * DAY)).join(" to "));
    const fill = (row, cells) => row.replaceChildren(row.firstElementChild, ...cells, row.lastElementChild);

    fill(head, columns.map((some, at) => element("th", { scope: "col", className: "day", title: titles[at] }, element("span", {}, isoDay(days[some[0]] * DAY)))));
    for (const row of this.card.tBodies[0].rows) {
      const cell = (some, column) => {
        const worst = some.reduce((most, at) => Math.max(most, rows[row.dataset.chart][at]), 0);
        const [sign, words] = [...legend[worst]].map((part) => part.textContent);
        return element("td", {}, element("span", { className: `cell ${states[worst]}`, title: `${titles[column]}: ${words}`, role: "img", ariaLabel: words }, sign));
      };
      fill(row, columns.map(cell));
    }
    this.message.textContent = columns.length ? "" : "Nothing was checked in this time.";
  }
}
