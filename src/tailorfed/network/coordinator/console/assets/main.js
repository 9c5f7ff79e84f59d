import { call } from "./api.js";
import { auditPage } from "./audit.js";
import { el, fill, heading } from "./dom.js";
import { newTeamPage } from "./new-team.js";
import { teamPage } from "./team.js";
import { teamsPage } from "./teams.js";

const PAGES = [
  [/^(?:#\/?)?$/, teamsPage],
  [/^#\/new$/, newTeamPage],
  [/^#\/teams\/(\d{1,15})$/, teamPage],
  [/^#\/audit(?:\/(\d{1,15}))?$/, auditPage],
  [/^/, () => [heading("Not found"), el("p", "The console has no such page.")]],
];
const main = document.querySelector("main");
let leaving;

function open() {
  leaving?.abort();
  leaving = new AbortController();
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(location.hash));
  main.replaceChildren(...page(leaving.signal, location.hash.match(pattern)[1]));
  for (const link of document.querySelectorAll(".masthead a")) {
    link.ariaCurrent = (link.hash === "#/audit") === (page === auditPage) ? "page" : null;
  }
  scrollTo(0, 0);
  main.querySelector("h1").focus({ preventScroll: true });
}

document.getElementById("sign-out").addEventListener("click", async () => {
  try {
    await call("POST", "/sign-out");
  } catch (error) {
    if (error.status !== 401) return fill(document.getElementById("connection"), `You are still signed in. ${error.message}`);
  }
  leaving.abort();
  location.replace("/sign-in");
});
addEventListener("hashchange", open);
open();
