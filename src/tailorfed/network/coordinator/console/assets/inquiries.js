import { call } from "./api.js";
import { OVER, attempt, el, fill, named, problemBox } from "./dom.js";
import { hasRole } from "./me.js";

const FRESH_MS = 15000;
const KINDS = {
  diagnose: ["How the members differ", "Diagnose", "Whether their inputs, labels or concepts differ. Each compares itself with the others' total."],
  evaluate: ["The models on today's rows", "Score the models", "Each member scores its models on the people who have come since the training."],
};

/** A question to the members that trains nothing, and its last answer. */
function inquiryPart(path, kind, refresh) {
  const [title, verb, meaning] = KINDS[kind];
  const [standing, answer, problem] = [el("p", { role: "status" }), el("div.answer"), problemBox()];
  const put = (button, now) =>
    attempt(button, problem, async () => {
      await call("POST", `${path}/inquiries/${kind}`, { now });
      freshUntil = 0;
      await refresh();
    });
  const ask = el("button", { click: () => put(ask, false) }, verb);
  const hurry = el("button", { click: () => put(hurry, true) }, "Go on without them");
  const node = el("div.inquiry", { role: "group", "aria-label": title }, el("h3", title), el("p.note", meaning), standing, answer, el("div.actions", ask, hurry), problem);
  let [view, freshUntil] = [null, 0];

  async function show(team) {
    const now = JSON.stringify([team.training, team.state, team.members.filter((member) => member.joined).length]);
    if (now === view && performance.now() < freshUntil) return;
    const { is_open: isOpen, is_current: isCurrent, awaited, result, lines } = await call("GET", `${path}/inquiries/${kind}`);
    [view, freshUntil] = [now, isOpen ? 0 : performance.now() + FRESH_MS];
    const waiting = awaited.length ? `Waiting for ${named(awaited.map((name) => ({ name })))} to run tailorfed join again.` : "The members are answering.";
    const outdated = result && !isCurrent && "This answer is from before the team's task, state or members changed.";
    fill(standing, isOpen ? waiting : outdated);
    fill(answer, result?.error ? el("p.problem", result.error) : lines.map((line) => el(line.startsWith(" ") ? "p.member" : "p", line.trim().replace(/ {2,}/, ": "))));
    ask.hidden = isOpen || !hasRole("organizer");
    hurry.hidden = !awaited.length || !team.members.some((member) => member.online) || !hasRole("organizer");
  }

  return { node, show };
}

export function inquiriesSection(path, refresh) {
  const [diagnosis, scoring] = Object.keys(KINDS).map((kind) => inquiryPart(path, kind, refresh));
  const intro = el("p.intro", "These train nothing. Each member is shown what it would send, and answers in its tailorfed join.");
  const node = el("section", { hidden: true }, el("h2", "Ask the members"), intro, diagnosis.node, scoring.node);

  async function show(team) {
    const hasModels = OVER.includes(team.state) && team.has_report;
    const isWanted = hasModels || (team.state === "waiting" && team.members.some((member) => member.joined));
    if (isWanted) await diagnosis.show(team);
    if (hasModels) await scoring.show(team);
    node.hidden = !isWanted;
    scoring.node.hidden = !hasModels;
  }

  return { node, show };
}
