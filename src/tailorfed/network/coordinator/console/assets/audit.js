import { call, watch } from "./api.js";
import { attempt, el, fill, heading, problemBox, when } from "./dom.js";
import { hasRole } from "./me.js";
import { liveTable } from "./table.js";

const PAGE_ROWS = 50;
const COLUMNS = [
  { title: "Time", style: "name", cell: (entry) => [when(entry.time, "medium"), el("small", `entry ${entry.id}`)] },
  { title: "Who", style: "prose", cell: (entry) => entry.actor },
  { title: "What", style: "prose", cell: (entry) => [entry.action, entry.detail && el("small", entry.detail)] },
  { title: "Team", style: "prose", cell: (entry) => entry.team },
];

/** Says whether the log's chain is whole. */
function sealCheck(signal) {
  const node = el("div");
  watch(signal, 60000, () => call("GET", "/v1/audit/check"), ({ entries, seal, fault }) => {
    const broken = el("p.problem", { role: "alert" }, el("strong", "This log has been tampered with. "), fault);
    const whole = el("p.note.seal", `The chain of seals is whole up to entry ${entries}. To show later that it was not rewritten, keep this seal elsewhere: `, el("code", seal));
    fill(node, fault ? broken : whole);
  });
  return node;
}

export function auditPage(signal, team) {
  const read = (more = "") => call("GET", `/v1/audit?most=${PAGE_ROWS}${team ? `&team=${team}` : ""}${more}`);
  const [table, problem, intro] = [liveTable("Audit log"), problemBox(), el("p.intro")];
  const older = el("button", { hidden: true, click: () => attempt(older, problem, showOlder) }, "Show older entries");
  let entries = [];

  async function showOlder() {
    const last = entries.at(-1);
    const page = await read(`&before=${last.id}`);
    if (last !== entries.at(-1)) return;
    older.hidden = page.length < PAGE_ROWS;
    table.show(COLUMNS, (entries = [...entries, ...page]));
  }

  watch(signal, 5000, read, (newest) => {
    // Where more has happened than one page holds, the entries shown so far would follow after a gap.
    const joinsUp = newest.some((entry) => entry.id === entries[0]?.id);
    entries = joinsUp ? [...newest.filter((entry) => entry.id > entries[0].id), ...entries] : newest;
    if (!joinsUp) older.hidden = newest.length < PAGE_ROWS;
    const scope = team ? ["to ", el("a", { href: `#/teams/${team}` }, newest[0]?.team ?? "this team")] : hasRole("admin") ? "on this coordinator" : "to the teams";
    fill(intro, "Who did what ", scope, ", newest first.");
    table.show(COLUMNS, entries);
  });
  return [heading("Audit log"), intro, sealCheck(signal), el("div.log", table.node), el("div.actions", older), problem];
}
