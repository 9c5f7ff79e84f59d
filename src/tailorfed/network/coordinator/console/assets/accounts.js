import { call, watch } from "./api.js";
import { attempt, confirmed, el, field, fill, heading, input, options, problemBox, when } from "./dom.js";
import { me } from "./me.js";
import { liveTable } from "./table.js";

const ROLES = {
  viewer: "Reads every team's task, members, scores and reports.",
  organizer: "Also creates and runs teams, invites and revokes members, and reads the teams' audit log.",
  admin: "Also deletes teams and trainings, manages accounts, and reads the whole audit log.",
};
const LIFETIMES = { 30: "30 days", 90: "90 days", 365: "1 year", "": "never" };

function secretCard(title, secret, advice) {
  const hide = el("button.link", { click: () => card.remove() }, "Hide");
  const note = el("p.note", `${advice} `, el("strong", "It is shown only now."));
  const card = el("div.invitation", { role: "group", "aria-label": title }, el("h3", title), note, el("pre", secret), el("div.actions", hide));
  return card;
}

/** A form of one row, which runs `action` once at a time. */
function rowForm(name, fields, verb, action) {
  const [submit, problem] = [el("button.primary", verb), problemBox()];
  const form = el("form", { "aria-label": name }, el("div.row", fields, submit), problem);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(submit, problem, async () => {
      await action();
      form.reset();
    });
  });
  return form;
}

export function accountsPage(signal) {
  const [table, cards, problem] = [liveTable("Accounts"), el("div"), problemBox()];
  const [name, role] = [input({ required: true, maxlength: 64 }), el("select", options(Object.keys(ROLES)))];
  const path = (account) => `/v1/users/${encodeURIComponent(account.name)}`;
  const handOver = (made) => fill(cards, secretCard(`Password of ${made.name}`, made.password, "Send it privately. Its owner can change it after signing in."));

  const form = rowForm("Add an account", [field("Name", name), field("Role", role)], "Add the account", async () => {
    handOver(await call("POST", "/v1/users", { name: name.value, role: role.value }));
    await refresh();
  });

  function roleOf(account) {
    const choices = Object.keys(ROLES).map((value) => el("option", { value, selected: value === account.role }, value));
    const select = el("select", { "aria-label": `Role of ${account.name}` }, choices);
    select.addEventListener("change", async () => {
      const wanted = select.value;
      select.value = account.role; // until the coordinator has made the change
      if (!(await confirmed(`Give ${account.name} the role ${wanted}?`, ROLES[wanted], "Change the role"))) return;
      await attempt(select, problem, () => call("PUT", `${path(account)}/role`, { role: wanted }));
      if (account.name === me.name && !problem.textContent) location.reload();
      else refresh();
    });
    return select;
  }

  function deed(words, account, consequence, action) {
    async function click({ target }) {
      if (!(await confirmed(`${words} ${account.name}?`, consequence, "Go ahead"))) return;
      await attempt(target, problem, action);
      refresh();
    }
    return el("button.link", { "aria-label": `${words} ${account.name}`, click }, words.replace(/ of$/, ""));
  }

  const actions = (account) => [
    account.name !== me.name && deed("Reset the password of", account, "It gets a new password, and its sessions and tokens end at once.", async () => handOver(await call("POST", `${path(account)}/password`))),
    account.name !== me.name && deed("Remove", account, "Its sessions and tokens end at once. What it did stays in the audit log.", () => call("DELETE", path(account))),
  ];
  const columns = [
    { title: "Name", style: "name", cell: (account) => [account.name, account.name === me.name && el("small", "you")] },
    { title: "Role", style: "words", cell: roleOf },
    { title: "Tokens", style: "prose.wide", cell: (account) => account.tokens.map(({ label }) => label).join(", ") },
    { title: "Added", style: "roomy", cell: (account) => when(account.created) },
    { title: "Actions", style: "deeds", cell: actions },
  ];
  const refresh = watch(signal, 5000, () => call("GET", "/v1/users"), (all) => table.show(columns, all.map((account) => ({ ...account, id: account.name }))));
  const roles = el("ul.notes", Object.entries(ROLES).map(([title, words]) => el("li", el("strong", `${title}: `), words)));
  return [heading("Accounts"), el("p.intro", "A role holds in every team of this coordinator. Members need no account."), form, cards, problem, table.node, roles];
}

function passwordSection(refresh) {
  const secret = (autocomplete, more) => input({ type: "password", required: true, autocomplete, ...more });
  const owner = input({ hidden: true, autocomplete: "username", value: me.name }); // for password managers
  const [present, wanted, again] = [secret("current-password"), secret("new-password", { minlength: 12 }), secret("new-password")];
  const [intro, said] = [el("p.intro"), el("p.note", { role: "status" })];
  const fields = [owner, field("Present password", present), field("New password", wanted), field("New password again", again)];
  const form = rowForm("Password", fields, "Change the password", async () => {
    fill(said);
    if (wanted.value !== again.value) throw new Error("The two new passwords differ.");
    await call("POST", "/console/account/password", { present: present.value, new: wanted.value });
    fill(said, "Your password is changed, and your other sessions have ended.");
    await refresh();
  });
  const inFile = "Yours is in the file console-password. A change deletes that file, and scripts that read it then need a token.";
  const show = (account) => fill(intro, "Use at least 12 characters. ", account.has_password_file && inFile);
  return { node: el("section", el("h2", "Password"), intro, form, said), show };
}

function tokensSection(refresh) {
  const [table, cards, problem] = [liveTable("Tokens"), el("div"), problemBox()];
  const label = input({ required: true, maxlength: 64 });
  const days = el("select", Object.entries(LIFETIMES).map(([value, words]) => el("option", { value, selected: value === "90" }, words)));
  const form = rowForm("Make a token", [field("Label", label), field("Expires in", days)], "Make a token", async () => {
    const { token } = await call("POST", "/console/account/tokens", { label: label.value, days: Number(days.value) || null });
    fill(cards, secretCard(`Token ${label.value}`, token, "A script sends it in the header Authorization: Bearer TOKEN."));
    await refresh();
  });

  function revoke(token) {
    async function click({ target }) {
      if (!(await confirmed(`Revoke ${token.label}?`, "Scripts that use it stop working at once.", "Revoke"))) return;
      await attempt(target, problem, () => call("DELETE", `/console/account/tokens/${encodeURIComponent(token.label)}`));
      fill(cards);
      refresh();
    }
    return el("button.link", { "aria-label": `Revoke ${token.label}`, click }, "Revoke");
  }

  const columns = [
    { title: "Label", style: "name", cell: (token) => token.label },
    { title: "Made", style: "roomy", cell: (token) => when(token.created) },
    { title: "Expires", cell: (token) => (token.expires ? when(token.expires) : "never") },
    { title: "Actions", style: "deeds", cell: revoke },
  ];
  const intro = el("p.intro", "With a token, a script acts in your name and with your role.");
  const show = (account) => table.show(columns, account.tokens.map((token) => ({ ...token, id: token.label })));
  return { node: el("section", el("h2", "Tokens for scripts"), intro, form, cards, problem, table.node), show };
}

export function ownAccountPage(signal) {
  const refresh = watch(signal, 5000, () => call("GET", "/console/account"), (account) => sections.forEach(({ show }) => show(account)));
  const sections = [passwordSection(refresh), tokensSection(refresh)];
  return [heading("Your account"), el("p.intro", `You are ${me.name}, with the role ${me.role}.`), ...sections.map(({ node }) => node)];
}
