import { Refusal, call } from "./api.js";
import { counted, el, fill, offer, options } from "./dom.js";
import { gainsPart } from "./gains.js";

const PLOT_CONFIG = { displayModeBar: false, responsive: true, typesetMath: false };
const REST = 10; // times what the figures took: a long run's curves must not eat the coordinator's time
let plotly;

/** Plotly is large, so only a page with something to draw loads it. */
function loadPlotly() {
  return (plotly ??= new Promise((resolve, reject) => {
    const failed = () => {
      plotly = null;
      reject(new Refusal("The charts cannot be loaded.", 0));
    };
    document.head.append(el("script", { src: "/console/assets/plotly.js", load: resolve, error: failed }));
  }));
}

async function draw(target, { data, layout }) {
  target.style.height = `${layout.height}px`;
  await loadPlotly();
  if (target.isConnected) await Plotly.react(target, data, layout, PLOT_CONFIG);
}

/** The groups of each method whose server knows them. */
function groupLists(groups) {
  const line = (title, names) => el("li", el("strong", `${title}: `), names.join(", "));
  const lists = Object.entries(groups).map(([method, { members, ungrouped }]) => [
    el("p.intro", members.length ? `Under ${method} there ${members.length > 1 ? "are" : "is"} ${counted(members.length, "group")}. The members of a group share one model.` : `Under ${method} no groups have been formed: all members share one model.`),
    members.length > 0 && el("ul.prose", members.map((names, i) => line(`Group ${i + 1}`, names)), ungrouped.length > 0 && line("In none yet", ungrouped)),
  ]);
  return [el("h2", "Which members belong together"), lists];
}

export function trainingSection(id, refresh) {
  const plot = (name) => el("div.plot", { role: "img", "aria-label": name });
  const [curvePlot, mapPlot] = [plot("Validation curves"), plot("Collaboration map")];
  const [curveIntro, mapIntro, gains] = [el("p.intro"), el("p.intro"), gainsPart()];
  const mapped = el("select", { change: refresh });
  const chooser = el("div.controls", el("label", "Map of", mapped));
  const curves = el("section", { hidden: true }, el("h2", "Validation curves"), curveIntro, curvePlot);
  const map = el("section.map", { hidden: true }, el("h2", "Who learns from whom"), mapIntro, chooser, mapPlot);
  const groups = el("section", { id: "groups", hidden: true });
  const node = el("div", curves, gains.node, groups, map);
  let [figures, drawn, restUntil] = [null, {}, 0];

  async function show(team) {
    node.hidden = !team.metric;
    if (node.hidden) return;
    groups.hidden = !Object.keys(team.groups).length;
    fill(groups, !groups.hidden && groupLists(team.groups));
    // A round's scores come in during the next, so the scores too say whether there is something new to draw.
    const view = `${team.training} ${team.state} ${mapped.value}`;
    const progress = JSON.stringify([team.round, team.members.map(({ val }) => val)]);
    const asked = performance.now();
    if (view === drawn.view && (progress === drawn.progress || asked < restUntil)) return gains.show(team, figures.units);
    figures = await call("GET", `/console/figures/${id}?mapped=${encodeURIComponent(mapped.value)}`);
    restUntil = asked + REST * (performance.now() - asked);
    gains.show(team, figures.units);
    curves.hidden = !figures.curves;
    map.hidden = !figures.map;
    if (figures.curves) {
      const { label, sign } = figures.units;
      fill(curveIntro, `Each method's ${label} on all members' validation rows. ${sign > 0 ? "Higher" : "Lower"} is better. ${figures.selection}`);
      await draw(curvePlot, figures.curves);
    }
    if (figures.map) {
      offer(mapped, options(figures.mappable));
      chooser.hidden = figures.mappable.length < 2;
      fill(mapIntro, `Under ${figures.map.title}, how much each member took from each other's model in the latest round. ${figures.map.caption}`);
      await draw(mapPlot, figures.map.figure);
    }
    drawn = { view, progress };
  }

  return { node, show };
}
