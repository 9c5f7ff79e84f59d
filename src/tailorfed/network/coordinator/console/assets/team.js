import { call, watch } from "./api.js";
import { attempt, badge, confirmed, count, counted, el, fill, heading, problemBox } from "./dom.js";
import { membersSection } from "./members.js";
import { trainingSection } from "./training.js";

const MOST_NAMED = 4;
const OVER = ["finished", "stopped", "failed"];

export function teamPage(signal, id) {
  const path = `/v1/teams/${id}`;
  const [title, state, steps, alerts] = [heading("Team"), el("span", { role: "status" }), el("ol.steps"), el("ul.alerts")];
  const [purpose, settings, notes] = [el("p.intro.purpose"), el("dl.settings"), el("ul.notes")];
  const refresh = watch(signal, 1500, () => call("GET", path), show);
  const [bar, members, training] = [controlBar(path, refresh), membersSection(path, refresh), trainingSection(id, refresh)];
  const audit = el("p.note", el("a", { href: `#/audit/${id}` }, "This team's audit log"));
  const task = el("section", el("h2", "Task"), purpose, settings, notes, audit);
  const protections = el("ul.notes.protections");
  const protection = el("section", el("h2", "Protections"), protections);
  const body = el("div", { hidden: true }, steps, bar.node, alerts, training.node, members.node, protection, task);

  async function show(team) {
    document.title = `${team.name} · ${team.state} · tailorfed`;
    fill(title, team.name);
    fill(state, badge(team.state));
    fill(steps, stepsOf(team));
    fill(alerts, alertsOf(team));
    fill(notes, team.notes.map((note) => el("li", note)));
    fill(protections, protectionsOf(team));
    fill(purpose, team.task.about);
    fill(settings, settingsOf(team.task).map(([name, value]) => el("div", el("dt", name), el("dd", value))));
    bar.show(team);
    members.show(team);
    body.hidden = false;
    await training.show(team);
  }

  return [el("div.title.team", title, state), body];
}

const joinedOf = (team) => team.members.filter((member) => member.joined && !member.disagrees.length);

function stepsOf(team) {
  const joined = joinedOf(team).length;
  const current = team.state === "waiting" || !(joined || team.round) ? 1 : team.state === "finished" ? 3 : 2;
  const expected = joined + team.members.filter((member) => member.state === "invited").length;
  const methods = Object.keys(team.task.methods).filter((name) => name !== "local");
  const rounds = team.round ? `${count(team.round)} of ${counted(team.rounds ?? team.round, "round")}` : "No round yet";
  return [
    ["Define the task", methods.length > 3 ? counted(methods.length, "method") : methods.join(", ")],
    ["Invite members", expected ? `${count(joined)} of ${count(expected)} joined` : "Nobody yet"],
    ["Train", rounds],
  ].map(([name, detail], i) =>
    el(i < current ? "li.done" : "li", { "aria-current": i === current && !OVER.includes(team.state) && "step" }, el("strong", name), el("span", detail)),
  );
}

function alertsOf(team) {
  const item = (lead, text) => el("li", lead && el("strong", `${lead} `), text);
  return [
    team.error && item(OVER.includes(team.state) ? "" : team.state === "waiting" ? "The team could not start." : "Training is held up.", team.error),
    team.hold_up && item("", team.hold_up),
    team.members.filter((member) => member.disagrees.length).map(({ name, disagrees }) => item(`${name} was refused.`, `Its data disagree with the team's in: ${disagrees.join(", ")}.`)),
    Object.entries(team.failed_methods).map(([name, error]) => item(`${name} failed.`, error)),
    team.warnings.map((warning) => item("Check this.", warning)),
  ];
}

function protectionsOf(team) {
  const items = team.protections.map(({ name, meaning }) => el("li", el("strong", `${name}. `), meaning));
  return items.length ? items : el("li", el("strong", "None. "), "The coordinator sees each update, no noise is added, and a bad member can spoil the models.");
}

function settingsOf(task) {
  const written = (value) => (Array.isArray(value) ? value.join(", ") : typeof value === "object" ? JSON.stringify(value) : String(value));
  const pairs = (values) => Object.entries(values).map(([name, value]) => `${name}=${written(value)}`).join(", ");
  const { data, columns, model, client_model, training, patience, methods } = task;
  const { client_scales: _, ...options } = training; // no option of the user's
  const plain = Object.entries({ ...data, columns, model, "own models": pairs(client_model), ...options, patience: `${patience} s` });
  return [
    ...plain.map(([name, value]) => [name.replaceAll("_", " "), written(value)]).filter(([, value]) => value),
    ...Object.entries(methods).map(([label, { name, ...values }]) => [label, label === "local" ? "each member alone" : pairs(values) || "no settings"]),
  ];
}

function named(members) {
  const names = members.slice(0, MOST_NAMED).map(({ name }) => name).join(", ");
  return members.length > MOST_NAMED ? `${names} and ${count(members.length - MOST_NAMED)} more` : names;
}

/** What is happening, and what comes next. */
function standing(team) {
  const joined = joinedOf(team);
  const away = joined.filter((member) => !member.online);
  const missed = away.filter((member) => member.awaited);
  const held = missed.length ? `Waiting for ${named(missed)}, now offline.` : "";
  const round = `${count(team.round)}${team.rounds ? ` of ${count(team.rounds)}` : ""}`;
  const best = team.best_method ? `The models to use are those of ${team.best_method}.` : "";
  const late = `Training starts with them, and others can join later.${away.length ? ` Offline now: ${named(away)}.` : ""}`;
  return {
    waiting: joined.length
      ? [`${counted(joined.length, "member")} ${joined.length === 1 ? "has" : "have"} joined.`, late]
      : ["Nobody has joined yet.", "Make an invitation for each member below, and send it to them."],
    running: [team.round ? `Training: round ${round}.` : "Members are agreeing on their columns, and preparing their data.", held],
    paused: [`Paused at round ${round}.`, "No new round opens until you resume."],
    finishing: ["Members are scoring their models on test rows.", held],
    stopping: ["Stopping. Members are scoring their best models so far.", held],
    finished: [`Finished after ${counted(team.round, "round")}.`, best],
    stopped: team.round ? [`Stopped at round ${round}.`, best] : ["Stopped before any training.", "To train, create a new team."],
    failed: ["Training failed.", "To try again, create a new team."],
  }[team.state];
}

function controlBar(path, refresh) {
  const [lead, detail, meter, problem] = [el("strong"), el("span"), el("progress", { "aria-label": "Rounds done" }), problemBox()];
  let team;

  const order = (button, verb) =>
    attempt(button, problem, async () => {
      await call("POST", `${path}/${verb}`);
      await refresh();
    });

  async function confirmStop() {
    const outcome = team.state === "waiting" ? "Nothing will be trained." : "Members get the models of the best round so far.";
    if (await confirmed(`Stop ${team.name}?`, `${outcome} A stopped team cannot go on.`, "Stop the team")) order(stop, "stop");
  }

  // One button, so that the keyboard's focus stays on it from start to pause to resume.
  const go = el("button", { click: () => order(go, team.state === "running" ? "pause" : "start") });
  const stop = el("button", { click: confirmStop }, "Stop");
  const downloads = [
    el("a.button.primary", { href: `${path}/report.html`, download: true }, "Download the report"),
    el("a.button", { href: `${path}/results.json`, download: true }, "results.json"),
  ];

  function show(latest) {
    team = latest;
    const [first, second] = standing(team);
    fill(lead, first);
    fill(detail, second);
    if (problem.textContent === team.error) fill(problem); // the alerts have it
    const verb = { waiting: "Start training", running: "Pause", paused: "Resume" }[team.state];
    fill(go, verb);
    go.hidden = !verb;
    go.disabled = team.state === "waiting" && !joinedOf(team).length;
    go.className = team.state === "running" ? "" : "primary";
    stop.hidden = !verb && team.state !== "finishing";
    for (const link of downloads) link.hidden = !team.has_report;
    meter.hidden = team.state === "waiting" || OVER.includes(team.state);
    Object.assign(meter, { max: team.rounds || 1, value: team.round });
  }

  const node = el("div", el("div.standing", el("p", lead, detail), el("div.actions", go, stop, downloads), meter), problem);
  return { node, show };
}
