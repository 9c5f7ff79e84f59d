import { call } from "./api.js";
import { OVER, attempt, badge, confirmed, count, el, field, fill, input, offer, problemBox, when } from "./dom.js";
import { hasRole } from "./me.js";
import { pagedTable } from "./table.js";

const OPEN = ["waiting", "running", "paused"];
const LATER = "This training is over. An invitation is good for the next one, until it expires.";
const LIFETIMES = { 1: "1 hour", 24: "1 day", 72: "3 days", 168: "1 week", 720: "30 days" };
const LOOPBACK = /^https:\/\/(127\.[\d.]+|localhost|\[::1\])(:\d+)?$/;
const AS_EDGE = "edge";
const THROUGH = "through ";

export function membersSection(path, refresh) {
  const [intro, cards, problem] = [el("p.intro"), el("div"), problemBox()];
  const form = invitationForm(invite, mayReplace);
  const table = pagedTable("Members", "a name or a status", (one) => `${one.name} ${presence(one)} ${one.awaited ? "awaited" : ""}`);
  const shown = new Map(); // by member: the invitations made on this page, which the coordinator cannot show again
  let team;

  // Once a team is over its members go home, which is not worth a warning.
  const belongs = (one) => one.joined || one.state === "pending";
  const presence = (one) => (one.disagrees.length ? "refused" : !one.joined || OVER.includes(team.state) ? one.state : one.online ? "online" : "offline");

  function forget(member) {
    shown.get(member)?.node.remove();
    shown.delete(member);
  }

  async function invite(asked) {
    const made = await call("POST", `${path}/invitations`, asked);
    forget(made.member);
    const node = invitationCard(made, asked.role, team, () => forget(made.member));
    shown.set(made.member, { node, expires: made.expires });
    cards.prepend(node);
    node.scrollIntoView({ block: "nearest" });
    refresh();
  }

  async function revoke(one, button) {
    const cutOff = one.role === "edge" ? "The members behind it lose their connection." : "What it has contributed stays in the models.";
    const models = one.collected === false ? " It has not collected its models. To let it, you would have to invite it again." : "";
    const consequence = belongs(one) ? `Its credential stops working at once. ${cutOff}${models}` : "Its invitation stops working at once.";
    if (!(await confirmed(`Revoke ${one.name}?`, consequence, "Revoke"))) return;
    attempt(button, problem, async () => {
      await call("DELETE", `${path}/members/${one.id}`);
      await refresh();
    });
  }

  /** Asks first, if an invitation for this name would end another or replace a member. */
  async function mayReplace(name) {
    const known = everyone().find((one) => one.name === name.trim());
    const replaced = "Whoever uses the new invitation takes its place, and its present credential then stops working. It needs the new one for later trainings too.";
    const consequence = known && (belongs(known) ? replaced : known.state === "invited" && "Its earlier invitation stops working at once.");
    return !consequence || confirmed(`Invite ${name} again?`, consequence, "Make a new invitation");
  }

  async function inviteAgain({ name, role, edge }, button) {
    if (await mayReplace(name)) attempt(button, problem, () => invite({ name, role, edge, hours: form.hours() }));
  }

  function actions(one) {
    // The cell outlives this row's data, so a click looks up how the member stands by then.
    const act = (words, action) =>
      el("button.link", { "aria-label": `${words} ${one.name}`, click: (event) => action(everyone().find(({ id }) => id === one.id), event.target) }, words);
    return [act("Invite again", inviteAgain), (belongs(one) || one.state === "invited") && act("Revoke", revoke)];
  }

  function since(one) {
    if (one.disagrees.length) return `disagrees in ${one.disagrees.join(", ")}`;
    if (one.attempt?.refusal) return ["was refused ", when(one.attempt.time), `: ${one.attempt.refusal}`];
    const purpose = OPEN.includes(team.state) || one.collected === false ? "invitation" : "too late for this training: its invitation is for the next, and";
    const expiry = one.invitation_expires && [one.state === "expired" ? "expired " : `${purpose} expires `, when(one.invitation_expires)];
    if (one.attempt) return ["opened its invitation ", when(one.attempt.time), ", and has not joined with it", el("br"), expiry];
    if (expiry) return expiry;
    if (one.state === "pending") return "has not accepted this task yet";
    if (one.collected !== null && OVER.includes(team.state)) return one.collected ? "has its models" : "has not collected its models";
    return one.seen && presence(one) !== "online" && ["last seen ", when(one.seen)];
  }

  const route = (one) => (one.role === "edge" ? "edge" : one.edge && `through ${one.edge}`);
  const columns = [
    { title: "Name", style: "name", cell: (one) => [el("bdi", one.name), route(one) && el("small", route(one))] },
    { title: "Status", style: "words.status", cell: (one) => [badge(presence(one)), one.awaited && el("span.awaited", "awaited")] },
    { title: "", style: "words.wide.note", cell: since },
    { title: "Training rows", style: "roomy", cell: (one) => (one.n_train === null ? "-" : count(one.n_train)) },
    { title: "Actions", style: "deeds", cell: actions },
  ];
  const everyone = () => [...team.edges.map((one) => ({ ...one, role: "edge" })), ...team.members.map((one) => ({ ...one, role: "member" }))];

  function show(latest) {
    team = latest;
    const all = everyone();
    const tally = (words, test) => team.members.some(test) && `${count(team.members.filter(test).length)} ${words}`;
    const counts = [
      tally("joined", (one) => one.joined),
      tally("online", (one) => presence(one) === "online"),
      tally("offline", (one) => presence(one) === "offline"),
      tally("refused", (one) => presence(one) === "refused"),
      tally("yet to accept", (one) => one.state === "pending"),
      tally("invited", (one) => one.state === "invited"),
      tally("awaited in this round", (one) => one.awaited),
    ].filter(Boolean);
    fill(intro, counts.join(" · ") || "An invitation is for one member, and works once.");
    for (const one of all) if (shown.get(one.id)?.expires !== one.invitation_expires || one.state === "expired") forget(one.id);
    form.show(team);
    const tellsRows = all.some((one) => one.n_train !== null);
    const isShown = { "Training rows": tellsRows, Actions: hasRole("organizer") };
    table.show(columns.filter(({ title }) => isShown[title] ?? true), all);
  }

  return { node: el("section", el("h2", "Members"), intro, form.node, cards, problem, table.node), show };
}

function invitationForm(invite, mayReplace) {
  const name = input({ required: true, maxlength: 120 });
  const hours = el("select", Object.entries(LIFETIMES).map(([value, words]) => el("option", { value, selected: value === "72" }, words)));
  const [way, submit, problem] = [el("select"), el("button", "Make an invitation"), problemBox()];
  const row = el("div.invite", field("Name", name), field("Expires in", hours), field("Joins as", way), submit);
  const later = el("p.note", LATER);
  const node = el("form", { "aria-label": "Invite" }, later, row, problem);

  node.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(submit, problem, async () => {
      const edge = way.value.startsWith(THROUGH) ? way.value.slice(THROUGH.length) : null;
      const asked = { name: name.value, hours: Number(hours.value), role: way.value === AS_EDGE ? "edge" : "member", edge };
      if (!(await mayReplace(asked.name))) return;
      await invite(asked);
      if (name.value === asked.name) name.value = "";
    });
  });

  function show(team) {
    node.hidden = !hasRole("organizer");
    later.hidden = OPEN.includes(team.state);
    submit.className = team.members.some((one) => one.joined) ? "" : "primary";
    offer(way, [
      el("option", { value: "" }, "a member"),
      el("option", { value: AS_EDGE }, "an edge, which relays for members"),
      ...team.edges.filter((edge) => edge.joined).map(({ name }) => el("option", { value: THROUGH + name }, `a member, through ${name}`)),
    ]);
  }

  return { node, show, hours: () => Number(hours.value) };
}

function invitationCard({ name, invitation, expires, url }, role, team, dismiss) {
  // The command is pasted into a shell, so of the team's name only plain letters go into it.
  const folder = team.name.toLowerCase().match(/[a-z0-9]+/g)?.join("-").slice(0, 40) ?? `team-${team.id}`;
  const isEdge = role === "edge";
  const rest = isEdge ? `--home ${folder}-edge --listen 0.0.0.0:8444` : `data.csv --out ${folder}`;
  const command = el("code", `tailorfed ${isEdge ? "edge" : "join"} `, el("span.secret", invitation), ` ${rest}`);
  const said = el("span.note", { role: "status" });

  async function copy(node) {
    try {
      await navigator.clipboard.writeText(node.textContent);
      fill(said, node === command ? "Command copied." : "Invitation copied.");
    } catch {
      getSelection().selectAllChildren(node);
      fill(said, "The browser would not copy it. It is selected: press Ctrl+C.");
    }
  }

  const use = isEdge ? "The edge runs this, with the address that it listens on." : "The member runs this, with its own file in place of data.csv.";
  return el(
    "div.invitation",
    { role: "group", "aria-label": `Invitation for ${name}` },
    el("h3", "Invitation for ", el("bdi", name)),
    el("p.note", `${use} Send it privately: whoever has it can join, once, until `, when(expires), ". ", el("strong", "It is shown only now.")),
    el("pre", command),
    LOOPBACK.test(url)
      ? el("p.reach.caution", `It leads to ${url}, which other machines cannot reach. For them, serve with `, el("code", "--listen"), " or ", el("code", "--public-url"), ", and invite again.")
      : el("p.reach.note", `It leads to ${url}.`),
    el(
      "div.actions",
      el("button", { click: () => copy(command) }, "Copy the command"),
      el("button", { click: () => copy(command.children[0]) }, "Copy the invitation alone"),
      el("button.link", { click: dismiss }, "Hide"),
      said,
    ),
  );
}
