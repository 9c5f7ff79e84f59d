"use strict";
// Names from the data reach the page only through textContent, or through plotText.
(() => {
  const { figures, clients } = JSON.parse(document.getElementById("report-data").textContent);
  const PLOT_CONFIG = { displayModeBar: false, responsive: true, typesetMath: false };
  const ONE_PAGE = 40;
  const PAGE_ROWS = 20;
  const MOST_WHISKERS = 2000;
  const SYMBOLS = { better: "triangle-up", likely: "triangle-up", worse: "triangle-down", unlikely: "triangle-down" };
  const byId = (id) => document.getElementById(id);

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children);
    return made;
  }

  function plotText(name) {
    const letters = [...name];
    const shown = letters.length > 40 ? [...letters.slice(0, 20), "…", ...letters.slice(-19)].join("") : name;
    return shown.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  }

  function draw(target, { data, layout }) {
    target.style.height = `${layout.height}px`;
    return Plotly.react(target, data, layout, PLOT_CONFIG);
  }

  function fitPlotsToPaper() {
    for (const svg of document.querySelectorAll(".plot .main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  }

  function fitPlotsToScreen() {
    for (const svg of document.querySelectorAll(".plot .main-svg")) svg.removeAttribute("viewBox");
  }

  // A table that is too wide for the screen becomes a list, with each figure under its heading.
  function fitTables() {
    for (const box of document.querySelectorAll(".scroll")) {
      box.classList.remove("stacked");
      if (box.scrollWidth <= box.clientWidth) continue;
      const table = box.querySelector("table");
      const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
      for (const row of table.tBodies[0].rows) {
        for (const cell of row.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
      }
      box.classList.add("stacked");
    }
  }

  function formats({ scale, decimals, suffix }) {
    const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
    const fixed = new Intl.NumberFormat("en-US", { ...digits, roundingMode: "halfEven" }); // as Python rounds
    const number = (value) =>
      decimals === null || Math.abs(value) >= 1e8 ? value.toExponential(2) : fixed.format(value * scale);
    const orDash = (format) => (value) => (value === null ? "-" : format(value));
    const gain = orDash((value) => (value > 0 ? "+" : "") + number(value));
    return {
      score: orDash((value) => number(value) + suffix),
      gain,
      interval: (row) => (row.low === null ? "-" : `${gain(row.low)} to ${gain(row.high)}`),
      count: orDash((value) => value.toLocaleString("en-US")),
      chance: orDash((value) => (value > 0.99 ? ">99%" : value < 0.01 ? "<1%" : `${50 + Math.trunc((100 * value - 50).toFixed(6))}%`)),
    };
  }

  function rowsOf(method) {
    return clients.names.map((name, i) => ({
      name,
      trainRows: clients.trainRows[i],
      testRows: clients.testRows[i],
      alone: clients.alone?.[i] ?? null,
      test: method.test[i],
      gain: method.gain?.[i] ?? null,
      low: method.low?.[i] ?? null,
      high: method.high?.[i] ?? null,
      verdict: method.verdict?.[i] ?? null,
      chance: method.chance?.[i] ?? null,
    }));
  }

  const collator = new Intl.Collator("en", { numeric: true });

  function sorted(rows, { key, descending }) {
    const compare = key === "name" ? collator.compare : (a, b) => a - b;
    // Whichever the direction, what is missing goes last, and so does a gain measured on too few rows.
    const weak = (row) => (row[key] === null) + (key === "gain" && row.low === null);
    return [...rows].sort((a, b) => weak(a) - weak(b) || (descending ? -1 : 1) * compare(a[key], b[key]));
  }

  // Spans zero and nearly every interval: one client's huge interval must not flatten the others'.
  function gainSpan(rows) {
    const judged = rows.filter((row) => row.low !== null);
    const ascending = (key) => judged.map((row) => row[key]).sort((a, b) => a - b);
    const [lows, gains, highs] = ["low", "gain", "high"].map(ascending);
    const spared = Math.floor(judged.length / 50);
    const low = Math.min(0, lows[spared] ?? 0, gains[0] ?? 0);
    const high = Math.max(0, highs.at(-1 - spared) ?? 0, gains.at(-1) ?? 0);
    return low < high ? [low, high] : [-1, 1];
  }

  function rangeBar(row, [low, high]) {
    const bar = element("div", `range ${clients.verdicts[row.verdict].key}`);
    if (row.low !== null) bar.append(element("i"), element("b"));
    for (const [name, value] of Object.entries({ zero: 0, low: row.low, high: row.high, at: row.gain })) {
      bar.style.setProperty(`--${name}`, `${100 * Math.min(Math.max((value - low) / (high - low), 0), 1)}%`);
    }
    return bar;
  }

  function tableColumns(format, compared) {
    const name = (row) => Object.assign(element("span", "", row.name), { title: row.name });
    const verdict = (row) => {
      const { key, words } = clients.verdicts[row.verdict];
      return element("span", `verdict ${key}`, words);
    };
    const counted = clients.testRows.some((rows) => rows !== null);
    const chanced = clients.methods.some((method) => method.chance?.some((chance) => chance !== null));
    return [
      { key: "name", title: clients.noun[0].toUpperCase() + clients.noun.slice(1), style: "name", cell: name },
      counted && { key: "trainRows", title: "Training rows", style: "wide", cell: (row) => format.count(row.trainRows) },
      counted && { key: "testRows", title: "Test rows", style: compared ? "wide" : "", cell: (row) => format.count(row.testRows) },
      compared && { key: "alone", title: "Alone", style: "roomy", cell: (row) => format.score(row.alone) },
      { key: "test", title: "This method", style: compared ? "roomy" : "", cell: (row) => format.score(row.test) },
      compared && { key: "gain", title: "Gain", style: "", cell: (row) => format.gain(row.gain) },
      compared && { title: "", style: "track", cell: rangeBar },
      compared && { key: "low", title: "95% interval", style: "roomy", cell: format.interval },
      compared && { key: "verdict", title: "Verdict", style: "words", cell: verdict },
      chanced && { key: "chance", title: "Chance of gain", style: "", cell: (row) => format.chance(row.chance) },
    ].filter(Boolean);
  }

  function overview(rows, order, format, span) {
    const compared = order.key === "gain";
    const { scale } = clients.units;
    const ranked = sorted(rows, order).filter((row) => (compared ? row.low : row.test) !== null);
    ranked.forEach((row, rank) => (row.rank = rank));
    const tones = getComputedStyle(document.documentElement);
    const hover = (row) => (compared ? `${format.gain(row.gain)} (${format.interval(row)})` : format.score(row.test));
    const whiskerStep = Math.ceil(ranked.length / MOST_WHISKERS);
    const crowded = ranked.length > 200;

    const traces = (members, key) => {
      const color = tones.getPropertyValue(`--${key}`);
      const whiskered = members.filter((row) => compared && row.rank % whiskerStep === 0);
      const whiskers = {
        x: whiskered.flatMap((row) => [row.rank, row.rank, null]),
        y: whiskered.flatMap((row) => [row.low * scale, row.high * scale, null]),
        mode: "lines",
        line: { color, width: crowded ? 0.7 : 1.5 },
        opacity: key === "within_noise" ? 0.3 : 0.5,
        hoverinfo: "skip",
      };
      const points = {
        x: members.map((row) => row.rank),
        y: members.map((row) => row[order.key] * scale),
        hovertext: members.map((row) => `${plotText(row.name)}<br>${hover(row)}`),
        hoverinfo: "text",
        mode: "markers",
        marker: { color, size: crowded ? 5 : 8, symbol: SYMBOLS[key] ?? "circle" },
      };
      return [whiskers, points];
    };
    const having = (key) => ranked.filter((row) => clients.verdicts[row.verdict].key === key);
    const data = compared
      ? ["within_noise", "likely", "unlikely", "better", "worse"].flatMap((key) => traces(having(key), key))
      : traces(ranked, "within_noise");
    const layout = structuredClone(clients.layout);
    layout.xaxis.range = [-0.015 * ranked.length, 1.015 * ranked.length];
    const margin = 0.04 * (span[1] - span[0]);
    if (compared) layout.yaxis.range = [(span[0] - margin) * scale, (span[1] + margin) * scale];
    else layout.yaxis.ticksuffix = clients.units.suffix;
    return ranked.length ? { data, layout } : null;
  }

  function startClients() {
    const compared = clients.alone !== null;
    const format = formats(clients.units);
    const columns = tableColumns(format, compared);
    const bestFirst = compared ? { key: "gain", descending: true } : { key: "test", descending: clients.higherIsBetter };
    const many = clients.names.length > ONE_PAGE;
    const pageRows = many ? PAGE_ROWS : ONE_PAGE;
    const [table, chooser, search, chart] = ["table", "method", "search", "chart"].map((id) => byId(`client-${id}`));
    const [previous, next] = [byId("client-previous"), byId("client-next")];
    let order = bestFirst;
    let rows, span, page;

    const headings = columns.map(({ key, title, style }) => {
      if (!key) return element("th", style);
      const button = element("button", "", title);
      button.addEventListener("click", () => {
        order = { key, descending: order.key === key ? !order.descending : key !== "name" && key !== "verdict" };
        showPage(0);
      });
      return Object.assign(element("th", style, button), { scope: "col" });
    });

    function showPage(number) {
      page = number;
      const wanted = search.value.trim().toLowerCase();
      const found = sorted(rows.filter((row) => row.name.toLowerCase().includes(wanted)), order);
      const first = page * pageRows;
      const shown = found.slice(first, first + pageRows);
      const cells = (row) => columns.map(({ style, cell }, i) => element(i ? "td" : "th", style, cell(row, span)));
      table.tBodies[0].replaceChildren(...shown.map((row) => element("tr", "", ...cells(row))));
      headings.forEach((heading, i) => {
        heading.ariaSort = columns[i].key !== order.key ? null : order.descending ? "descending" : "ascending";
      });
      const [from, to, total] = [first + 1, first + shown.length, found.length].map(format.count);
      const position = many || wanted ? `${from} to ${to} of ${total}` : "";
      byId("client-count").textContent = found.length ? position : `No ${clients.noun} on this page has such a name.`;
      previous.hidden = next.hidden = found.length <= pageRows;
      previous.disabled = page === 0;
      next.disabled = first + pageRows >= found.length;
      fitTables();
    }

    function showMethod() {
      rows = rowsOf(clients.methods[chooser.selectedIndex]);
      span = gainSpan(rows);
      showPage(0);
      const figure = many && overview(rows, bestFirst, format, span);
      chart.hidden = !figure;
      return figure && draw(chart, figure);
    }

    table.tHead.append(element("tr", "", ...headings));
    chooser.append(...clients.methods.map(({ name }) => element("option", "", name)));
    chooser.addEventListener("change", showMethod);
    search.addEventListener("input", () => showPage(0));
    previous.addEventListener("click", () => showPage(page - 1));
    next.addEventListener("click", () => showPage(page + 1));
    return showMethod();
  }

  async function start() {
    addEventListener("beforeprint", fitPlotsToPaper);
    addEventListener("afterprint", fitPlotsToScreen);
    addEventListener("resize", fitTables);
    document.addEventListener("toggle", fitTables, true);
    fitTables();
    if (clients) await startClients();
    for (const [id, figure] of Object.entries(figures)) {
      await new Promise((resume) => setTimeout(resume)); // lets the page paint and scroll between figures
      await draw(byId(id), figure);
    }
    fitTables();
    document.body.dataset.drawn = "true";
  }

  start();
})();
