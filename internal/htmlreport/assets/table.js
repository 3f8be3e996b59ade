// A sortable table that shows its rows a page at a time.

const FIRST_ROWS = 20, MORE_ROWS = 200;

/**
 * A column has a title, a key(item) to sort by, a cell(item) that defaults to the key, and a kind that is its cells'
 * class. One without a key has a function for its title. Numbers sort downwards first.
 * Options: sortBy is a title, rows is how many to show at first, onPick(item) makes rows clickable,
 * isCurrent(item) marks a row and keeps it shown, and detail(item) returns what to show under a marked row.
 */
class Table {
  items = [];

  constructor(host, columns, options = {}) {
    Object.assign(this, {host, columns: columns.filter(Boolean), options, limit: options.rows ?? FIRST_ROWS});
    this.sortColumn = this.columns.find((column) => column.title === options.sortBy) ?? this.columns[0];
    this.descending = this.sortColumn.kind === "number";
  }

  show(items) {
    this.items = items;
    this.render();
  }

  sort(column) {
    this.descending = column === this.sortColumn ? !this.descending : column.kind === "number";
    this.sortColumn = column;
    this.render();
    this.host.querySelector("th[aria-sort] button").focus({preventScroll: true});
  }

  render() {
    const {key} = this.sortColumn, sign = this.descending ? -1 : 1;
    const sorted = this.items.toSorted((a, b) => sign * (key(a) < key(b) ? -1 : key(a) > key(b) ? 1 : 0));
    const shown = sorted.filter((item, i) => i < this.limit || this.options.isCurrent?.(item));
    const hidden = sorted.length - shown.length;
    const more = () => {
      this.limit += MORE_ROWS;
      this.render();
    };
    fill(this.host,
      el("div.table", null, el("table", null,
        el("thead", null, el("tr", null, this.columns.map((column) => this.heading(column)))),
        el("tbody", null, shown.map((item) => this.row(item))))),
      hidden > 0 && el("button.more", {onclick: more}, hidden > MORE_ROWS ? `Show ${MORE_ROWS} of ${count(hidden)} more` : `Show ${hidden} more`));
  }

  heading(column) {
    const ariaSort = column !== this.sortColumn ? null : this.descending ? "descending" : "ascending";
    return el(column.kind === "number" ? "th.number" : "th", {ariaSort},
      column.key ? el("button.plain", {onclick: () => this.sort(column)}, column.title) : column.title());
  }

  row(item) {
    const {onPick, isCurrent, detail} = this.options;
    const row = el("tr", null, this.columns.map((column) => {
      const content = (column.cell ?? column.key)(item);
      return el("td", {className: column.kind ?? "", title: column.kind === "name" ? column.key(item) : ""}, content);
    }));
    if (!onPick) return row;
    const pick = () => {
      onPick(item);
      this.render();
      this.host.querySelector('tr[aria-current="true"]')?.focus({preventScroll: true});
    };
    const current = isCurrent(item);
    Object.assign(row, {tabIndex: 0, ariaCurrent: String(current), onclick: pick, onkeydown: (event) => event.key === "Enter" && pick()});
    return [row, current && detail && el("tr.detail", null, el("td", {colSpan: this.columns.length}, detail(item)))];
  }
}

const numberColumn = (title, key, format) => ({title, key, kind: "number", cell: (item) => format(key(item), item)});
const nameColumn = (title) => ({title, kind: "name", key: (item) => printable(item.name)});

/** Draws parts, each {key, name, ns}, as one bar. */
function stack(parts) {
  const whole = sumOf(parts, (part) => part.ns);
  return el("div.stack", null, parts.filter((part) => part.ns > 0).map((part) =>
    el("i", {title: `${part.name}: ${percent(part.ns, whole)}`, style: {flex: `${part.ns / whole} 0 0`, background: cssColor(part.key)}})));
}
