import { ALONE, count, el, fill, offer, options } from "./dom.js";
import { pagedTable } from "./table.js";

const OWN = ""; // in place of a method: the one that each member chose
const known = (value) => typeof value === "number";

function formats({ percent, decimals }) {
  const digits = { minimumFractionDigits: decimals ?? 0, maximumFractionDigits: decimals ?? 0 };
  const write = (signDisplay, suffix) => (value) => {
    if (!known(value)) return "-";
    if (decimals === null || Math.abs(value) >= 1e8) return value.toExponential(2);
    return (value * (percent ? 100 : 1)).toLocaleString("en-US", { ...digits, signDisplay }) + suffix;
  };
  return { score: write("negative", percent ? "%" : ""), gain: write("exceptZero", "") };
}

/** Why a member's figures may not be what they seem. */
function remarkOn({ state, joined, online, collected }, isTested) {
  if (!joined) return state === "left" ? "has left" : "was revoked";
  if (isTested) return collected === false && "has not collected its models";
  return !online && "offline: its last score";
}

function onValidation(member, method, sign) {
  const { id, name, val } = member;
  const [alone, score] = [val[ALONE], val[method]];
  return { id, name, remark: remarkOn(member, false), alone, score, gain: known(alone) && known(score) ? sign * (score - alone) : null };
}

function onTest(member, method) {
  const { id, name, test, chosen } = member;
  const shown = method === OWN ? chosen : method;
  if (shown === ALONE) return { id, name, remark: remarkOn(member, true), chosen, alone: test[ALONE]?.test, score: test[ALONE]?.test };
  const { test: score, gain, interval, verdict = "not_reported", chance_of_gain: chance } = test[shown] ?? {};
  return { id, name, remark: remarkOn(member, true), chosen, alone: test[ALONE]?.test, score, gain, interval, verdict, chance };
}

/** As in the report, it never promises certainty. */
function chanceOf({ chance }) {
  if (!known(chance)) return "-";
  return chance > 0.99 ? ">99%" : chance < 0.01 ? "<1%" : `${Math.floor(100 * chance + 1e-9)}%`;
}

/** The gain as a dot and its interval as a line, on a scale that all rows share. */
function rangeBar(rows) {
  const ends = [0, ...rows.flatMap((row) => [row.gain, ...(row.interval ?? [])]).filter(known)];
  const [low, high] = ends.some(Boolean) ? [Math.min(...ends), Math.max(...ends)] : [-1, 1];
  return ({ gain, interval, verdict }) => {
    const bar = el(`div.range.${verdict ?? "within_noise"}`, interval && el("i"), known(gain) && verdict !== "too_few_rows" && el("b"));
    for (const [name, value] of Object.entries({ zero: 0, at: gain, low: interval?.[0], high: interval?.[1] })) {
      if (known(value)) bar.style.setProperty(`--${name}`, `${((100 * (value - low)) / (high - low)).toFixed(1)}%`);
    }
    return bar;
  };
}

export function gainsPart() {
  const [intro, legend] = [el("p.intro"), el("ul.legend")];
  const table = pagedTable("Gains", "a name or a verdict", (row) => `${row.name} ${units.verdicts[row.verdict] ?? ""}`);
  const chooser = el("select");
  const controls = el("div.controls", el("label", "Method", chooser));
  const node = el("section.gains", { hidden: true }, el("h2", "What each member gains"), intro, legend, controls, table.node);
  let team, units, isChosen;

  chooser.addEventListener("change", () => {
    isChosen = true;
    show(team, units);
  });

  function show(...latest) {
    [team, units] = latest;
    const having = (scores) => team.members.filter((member) => Object.keys(member[scores]).length);
    const isTested = team.has_report;
    const members = isTested ? team.members.filter((member) => member.collected !== null) : having("val");
    const methods = Object.keys(team.task.methods).filter((name) => name !== ALONE && !(name in team.failed_methods));
    node.hidden = !units || !methods.length || (!members.length && team.state === "stopped");
    if (node.hidden) return;
    controls.hidden = table.node.hidden = !members.length;
    if (!members.length) return fill(intro, "Each member's gain comes at the end. Until then there are only the whole team's scores.");
    const hasChoices = methods.length > 1 && members.some(({ chosen }) => chosen && chosen !== ALONE);
    offer(chooser, [...(hasChoices ? [el("option", { value: OWN }, "each member's own choice")] : []), ...options(methods)]);
    // A member may tell its scores but not its choice, and must not then seem to have told nothing.
    const allTell = members.every(({ chosen, test }) => chosen || !Object.keys(test).length);
    if (!isChosen) chooser.value = hasChoices && allTell ? OWN : methods.includes(team.best_method) ? team.best_method : methods[0];
    controls.hidden = methods.length < 2;

    const [method, format] = [chooser.value, formats(units)];
    const rows = members.map((member) => (isTested ? onTest : onValidation)(member, method, units.sign));
    const verdict = (key) => key && el(`span.verdict.${key}`, units.verdicts[key]);
    const columns = [
      { title: "Member", style: "name", cell: (row) => [el("bdi", row.name), row.remark && el("small", row.remark)] },
      { title: "Alone", style: isTested && "roomy", cell: (row) => format.score(row.alone) },
      { title: method || "Chosen", style: isTested && "roomy", cell: (row) => format.score(row.score) },
      { title: "Gain", cell: (row) => format.gain(row.gain) },
      { title: "", style: "track", cell: rangeBar(rows) },
      isTested && { title: "95% interval", style: "roomy", cell: (row) => row.interval?.map(format.gain).join(" to ") ?? "-" },
      isTested && { title: "Verdict", style: "words", cell: (row) => verdict(row.verdict) },
      isTested && { title: "Chance of gain", style: "roomy", cell: chanceOf },
      rows.some((row) => row.chosen) && { title: "Its choice", style: "picked", cell: (row) => (row.chosen === ALONE ? "training alone did best" : (row.chosen ?? "not told")) },
    ];
    table.show(columns.filter(Boolean), rows);
    const tallies = Object.entries(units.verdicts).map(([key, words]) => [key, words, rows.filter((row) => row.verdict === key).length]);
    fill(legend, tallies.map(([key, words, number]) => number > 0 && el(`li.verdict.${key}`, el("strong", count(number)), ` ${words}`)));
    const [rowsMeant, caveat] = isTested
      ? ["test rows", `Where the line crosses zero, the difference is within the noise.${rows.some((row) => row.chosen) ? " Each member made its choice before, on its validation rows." : ""}`]
      : ["validation rows, as last scored", "These figures are noisy: the verdict comes at the end, from test rows."];
    fill(intro, `A member's ${method || "chosen"} model against the one it trains alone, on its own `, el("strong", rowsMeant), `, in ${units.gain_unit}. Positive is better. ${caveat}`);
  }

  return { node, show };
}
