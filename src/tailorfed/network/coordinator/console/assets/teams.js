import { call, watch } from "./api.js";
import { badge, count, el, heading, when } from "./dom.js";
import { hasRole } from "./me.js";
import { pagedTable } from "./table.js";

const COLUMNS = [
  { title: "Team", style: "name", cell: (team) => el("a", { href: `#/teams/${team.id}` }, team.name) },
  { title: "State", style: "words", cell: (team) => badge(team.state) },
  { title: "Training", style: "roomy", cell: (team) => team.training },
  { title: "Methods", style: "prose.wide", cell: (team) => team.methods.join(", ") },
  { title: "Joined", cell: (team) => count(team.joined) },
  { title: "Online", style: "roomy", cell: (team) => count(team.online) },
  { title: "Round", cell: (team) => (team.round ? `${count(team.round)} of ${count(team.rounds ?? team.round)}` : "-") },
  { title: "Created", style: "roomy", cell: (team) => when(team.created) },
];

export function teamsPage(signal) {
  const table = pagedTable("Teams", "a name or a state", (team) => `${team.name} ${team.state}`);
  const step = (title, text) => el("li", el("strong", title), el("span", text));
  const none = el(
    "div",
    { hidden: true },
    el("p.lede", "There is no team yet. A team trains a model for each of its members, on the member's own machine."),
    el(
      "ol.steps",
      step("Define the task", "What to predict, and by which methods."),
      step("Invite members", "Each sees the task, and joins with its own data."),
      step("Train", "Watch what each member gains, and get the report."),
    ),
  );
  watch(signal, 3000, () => call("GET", "/v1/teams"), (teams) => {
    none.hidden = teams.length > 0;
    table.show(COLUMNS, teams.reverse());
  });
  return [el("div.title", heading("Teams"), hasRole("organizer") && el("a.button.primary", { href: "#/new" }, "Create a team")), none, table.node];
}
