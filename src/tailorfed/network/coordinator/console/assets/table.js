import { count, el, fill, input } from "./dom.js";

const PAGE_ROWS = 20;
const styled = (tag, style) => (style ? `${tag}.${style}` : tag);

/** A table that changes only the cells that differ. A column is { title, style, cell(row) }, and a row has an id. */
export function liveTable(name) {
  const [head, body] = [el("tr"), el("tbody")];
  const node = el("div.scroll", el("table", { "aria-label": name }, el("thead", head), body));
  let lines = new Map();
  let layout;

  function show(columns, rows) {
    const titles = columns.map(({ title }) => title).join();
    if (titles !== layout) [layout, lines] = [titles, new Map()];
    fill(head, columns.map(({ title, style }) => el(styled("th", style), { scope: "col" }, title)));
    const blank = () => el("tr", columns.map(({ style }, i) => el(styled(i ? "td" : "th", style), { scope: !i && "row" })));
    lines = new Map(rows.map((row) => [row.id, lines.get(row.id) ?? blank()]));
    const kept = new Set(lines.values());
    for (const line of [...body.rows]) if (!kept.has(line)) line.remove();
    rows.forEach((row, i) => {
      const line = lines.get(row.id);
      if (body.rows[i] !== line) body.insertBefore(line, body.rows[i] ?? null);
      columns.forEach(({ cell }, j) => fill(line.cells[j], cell(row)));
    });
    node.hidden = !rows.length;
  }

  node.hidden = true;
  return { node, show };
}

/** A live table in pages, with a search over `words(row)` once it has more than one. */
export function pagedTable(name, hint, words) {
  const table = liveTable(name);
  const search = input({ type: "search", placeholder: hint, input: () => turn(0) });
  const finder = el("div.controls", { hidden: true }, el("label", "Find", search));
  const position = el("span");
  const previous = el("button", { click: () => turn(page - 1) }, "Previous");
  const next = el("button", { click: () => turn(page + 1) }, "Next");
  const pager = el("div.pager", { hidden: true }, position, previous, next);
  let [columns, rows, page] = [[], [], 0];

  function turn(number) {
    const wanted = search.value.trim().toLowerCase();
    const found = rows.filter((row) => words(row).toLowerCase().includes(wanted));
    page = Math.max(Math.min(number, Math.ceil(found.length / PAGE_ROWS) - 1), 0);
    const first = page * PAGE_ROWS;
    const shown = found.slice(first, first + PAGE_ROWS);
    table.show(columns, shown);
    finder.hidden = pager.hidden = rows.length <= PAGE_ROWS && !wanted;
    fill(position, found.length ? `${count(first + 1)} to ${count(first + shown.length)} of ${count(found.length)}` : "None matches.");
    previous.disabled = page === 0;
    next.disabled = first + PAGE_ROWS >= found.length;
  }

  function show(...content) {
    [columns, rows] = content;
    turn(page);
  }

  return { node: el("div", finder, table.node, pager), show };
}
