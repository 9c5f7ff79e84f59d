import { accountsPage, ownAccountPage } from "./accounts.js";
import { call, watch } from "./api.js";
import { auditPage } from "./audit.js";
import { el, fill, heading } from "./dom.js";
import { hasRole, me } from "./me.js";
import { newTeamPage, nextTaskPage } from "./task-pages.js";
import { teamPage } from "./team.js";
import { teamsPage } from "./teams.js";

// The address, the page, the role that it needs, and the link at the top that it belongs to.
const PAGES = [
  [/^(?:#\/?)?$/, teamsPage, "viewer", "#/"],
  [/^#\/new$/, newTeamPage, "organizer", "#/"],
  [/^#\/teams\/(\d{1,15})$/, teamPage, "viewer", "#/"],
  [/^#\/teams\/(\d{1,15})\/task$/, nextTaskPage, "organizer", "#/"],
  [/^#\/audit(?:\/(\d{1,15}))?$/, auditPage, "organizer", "#/audit"],
  [/^#\/accounts$/, accountsPage, "admin", "#/accounts"],
  [/^#\/account$/, ownAccountPage, "viewer", "#/account"],
  [/^/, () => [heading("Not found"), el("p", "The console has no such page.")], "viewer"],
];
const main = document.querySelector("main");
const pageAt = (hash) => PAGES.find(([pattern]) => pattern.test(hash));
let leaving;

function open() {
  leaving?.abort();
  leaving = new AbortController();
  const [pattern, page, role, section] = pageAt(location.hash);
  const refusal = () => [heading("Not for your role"), el("p", `This page needs the role ${role}, and you have the role ${me.role}. Ask an admin.`)];
  main.replaceChildren(...(hasRole(role) ? page : refusal)(leaving.signal, ...location.hash.match(pattern).slice(1)));
  for (const link of document.querySelectorAll(".masthead a")) {
    link.ariaCurrent = link.hash === section ? "page" : null;
    link.hidden = !hasRole(pageAt(link.hash)[2]);
  }
  scrollTo(0, 0);
  main.querySelector("h1").focus({ preventScroll: true });
}

const signedIn = new AbortController();
document.getElementById("sign-out").addEventListener("click", async () => {
  try {
    await call("POST", "/sign-out");
  } catch (error) {
    if (error.status !== 401) return fill(document.getElementById("connection"), `You are still signed in. ${error.message}`);
  }
  signedIn.abort();
  leaving?.abort();
  sessionStorage.clear();
  location.replace("/sign-in");
});
addEventListener("hashchange", () => me.role && open());

// An admin may change the role, and another account may sign in from another tab.
watch(signedIn.signal, 15000, () => call("GET", "/console/account"), ({ name, role }) => {
  if (name === me.name && role === me.role) return;
  Object.assign(me, { name, role });
  fill(document.getElementById("me"), name);
  open();
});
