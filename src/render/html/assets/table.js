// A table that sorts by any column and filters by text. Only the rows on show are in the page.

const FIRST_ROWS = 20;
const MORE_ROWS = 200;

// What is unknown goes last in either direction.
function compareValues(a, b, direction) {
  const unknown = (value) => value === null || value === undefined || Number.isNaN(value);
  if (unknown(a) || unknown(b)) return unknown(a) - unknown(b);
  return (a < b ? -1 : a > b ? 1 : 0) * direction;
}

function timeColumn(heading, key) {
  const value = (row) => row[key];
  const hint = (row) => say.exact(value(row));
  return { heading, value, hint, text: (row) => say.time(value(row)) };
}

// A column has a `heading` and the `value` of a row. It may have a row's `text`, `hint` and
// `share`, a `note`, and a `style`: "text" or "name" for words, which the filter reads.
class Table {
  constructor(columns, rows, choose) {
    Object.assign(this, { columns, rows, choose, order: rows, shown: FIRST_ROWS });
    this.headings = columns.map((column) =>
      el(`th.${column.style ?? "number"}`, { title: column.note },
        button(column.heading, () => this.sort(column))));
    this.body = el("tbody");
    this.foot = el("div.bar.small.muted");
    this.filter = el("input", {
      type: "search", placeholder: "Filter rows", "aria-label": "Filter rows",
      input: () => this.draw(),
    });
    const table = el("table", {}, el("thead", {}, el("tr", {}, this.headings)), this.body);
    this.element = el("div.stack", {}, el("div.sheet", {}, table), this.foot);
    this.draw();
  }

  sort(column) {
    this.direction = column === this.sortedBy ? -this.direction : column.style ? 1 : -1;
    this.sortedBy = column;
    this.order = this.rows.slice()
      .sort((a, b) => compareValues(column.value(a), column.value(b), this.direction));
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[this.columns.indexOf(column)]
      .setAttribute("aria-sort", this.direction > 0 ? "ascending" : "descending");
    this.draw();
  }

  cell(column, row) {
    const text = column.text ? column.text(row) : column.value(row) ?? "-";
    const share = column.share?.(row);
    return el(`td.${column.share ? "share" : column.style ?? "number"}`, {
      title: column.hint ? printable(clip(column.hint(row), 2000)) : null,
      style: Number.isFinite(share) ? `--share: ${100 * share}%` : null,
    }, typeof text === "string" ? clip(text, 2000) : text);
  }

  draw() {
    const wanted = this.filter.value.toLowerCase();
    const words = this.columns.filter((column) => column.style);
    const has = (row, column) => String(column.value(row) ?? "").toLowerCase().includes(wanted);
    const rows = this.order.filter((row) => !wanted || words.some((column) => has(row, column)));
    const line = (row) => {
      const cells = this.columns.map((column) => this.cell(column, row));
      if (!this.choose) return el("tr", {}, cells);
      const keydown = (key) => key.key === "Enter" && this.choose(row);
      return el("tr.linked", { tabindex: 0, click: () => this.choose(row), keydown }, cells);
    };
    fill(this.body, rows.slice(0, this.shown).map(line));
    const more = () => {
      this.shown += MORE_ROWS;
      this.draw();
    };
    const visible = Math.min(this.shown, rows.length);
    this.foot.hidden = visible === this.rows.length;
    fill(this.foot, `${say.count(visible)} of ${say.many(this.rows.length, "row")}`,
      visible < rows.length && button("Show more", more));
  }
}
