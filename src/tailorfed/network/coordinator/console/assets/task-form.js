import { attempt, el, field, fill, input, options, problemBox } from "./dom.js";
import { keepDraft, setValues, valueOf } from "./draft.js";
import { asChanges, otherMethods, valuesOf, withTargetsJoined } from "./last-task.js";

const MODELS = ["mlp", "linear", "mlp:400,100", "cnn", "3nn", "har-cnn"];
const TITLES = {
  task: "Kind of task",
  drop: "Leave out",
  group: "Person",
  names: "Header",
  lr: "Step size",
  sample: "Members in a round",
  eval_every: "Score every",
  val_share: "Validation share",
  clip: "Gradient limit",
  min_members: "Fewest members",
  dp_epsilon: "Privacy budget (epsilon)",
  dp_level: "Privacy for each",
  dp_delta: "Privacy delta",
  dp_clip: "Privacy clip",
  dp_rounds: "Rounds of the budget",
  aggregate: "Combine updates by",
  max_update: "Longest update",
};
const flag = (name) => `--${name.replaceAll("_", "-")}`;
const titled = (name) => TITLES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const listed = (text) => text.split(",").map((part) => part.trim()).filter(Boolean);
// What is not a number goes as it was typed, so that the coordinator can say what is wrong with it.
const number = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);
const READERS = { integer: number, number, boolean: (text) => text === "true", array: listed };

function control({ choices, default: preset, type, example }) {
  const known = typeof preset === "boolean" ? [true, false] : choices;
  if (known) return el("select", el("option", { value: "" }, typeof preset === "boolean" ? `default (${preset})` : "default"), options(known.map(String)));
  const placeholder = example ?? (preset === null || Array.isArray(preset) ? "" : preset);
  return input({ placeholder, inputmode: type === "integer" && "numeric" });
}

function methodChoice(method) {
  const box = input({ type: "checkbox", name: `method.${method.name}`, checked: method.default, "aria-label": method.name });
  const controls = Object.entries(method.settings).map(([name, about]) => [name, control(about), about.help]);
  for (const [name, made] of controls) made.name = `set.${method.name}.${name}`;
  const settings = el(
    "details",
    { hidden: !method.default },
    el("summary", `Settings of ${method.name}`),
    el("p.note", "Several values, as in 0.1, 1, train one variant each."),
    el("div.fields", controls.map(([name, made, help]) => field(name, made, help))),
  );
  box.addEventListener("change", () => (settings.hidden = !box.checked));
  const sees = el("small", "It needs each member's own upload, so it cannot be hidden, or go through edges.");
  const samples = method.sends_samples && el("small.caution", "It sends raw rows, to which each member must consent.");
  const words = [el("strong", method.name), el("span", method.summary, samples, method.server_sees === "each upload" && sees)];
  const given = () => controls.filter(([, made]) => made.value.trim());
  return {
    node: el("div.choice", el("label", box, words), settings),
    name: method.name,
    chosen: () => box.checked,
    settings: () => given().map(([name, made]) => [`${method.name}.${name}`, listed(made.value)]),
  };
}

/**
 * The form for a task. `send` gets the request and answers with the team.
 * With the team's `last` request it begins from that, and `send` gets the changes. `warm` is null without earlier models.
 */
export function taskForm(choices, { verb, draft, back, send, last, warm = null }) {
  const entries = [];

  /** A field whose value goes to `part` of the request, or to its top. */
  function option(part, name, about, made = control(about)) {
    made.name = `${part ?? "team"}.${name}`;
    entries.push({ part, name, made, read: READERS[about.type] ?? String });
    return field(about.title ?? titled(name), made, about.help, name !== "name" && flag(name.replace("further_targets", "target")));
  }
  const known = (part, name, more = {}) => option(part, name, { ...choices[part][name], ...more });
  const unplaced = (part) => Object.keys(choices[part]).filter((name) => !entries.some((entry) => entry.name === name));
  const rest = (part) => unplaced(part).map((name) => known(part, name));
  const fields = (...all) => el("div.fields", all);
  const group = (title, ...content) => el("fieldset", el("legend", el("h2", title)), content);
  const folded = (title, ...all) => el("details", el("summary", title), fields(...all));

  function secureSum() {
    const ways = { "": "wherever possible (default)", true: "for every method", false: "off" };
    const made = el("select", Object.entries(ways).map(([value, words]) => el("option", { value }, words)));
    return option("training", "secure_sum", { type: "boolean", help: "Without it, the coordinator sees each member's messages" }, made);
  }

  const methods = choices.methods.map(methodChoice);
  const needsNoTarget = input({ type: "checkbox", name: "needs-no-target" });
  const problem = problemBox();
  const submit = el("button.primary", verb);
  const isWarm = input({ type: "checkbox", name: "warm", checked: warm });
  const others = last ? otherMethods(last, choices.methods) : [];
  const form = el(
    "form.task",
    group(
      "Team",
      fields(
        !last && option(null, "name", { help: "Members see it in their invitation" }, input({ required: true, maxlength: 120 })),
        option(null, "about", { title: "Purpose", help: "What members should know, and whom to ask" }, el("textarea", { rows: 2, maxlength: 4000 })),
      ),
      warm !== null && el("label.tick", isWarm, "Start from the last models. This needs the same columns and model, and as a rule fewer rounds"),
    ),
    group(
      "Data",
      fields(
        known("data", "target", { help: "The column to predict, or a condition such as num>0. Tables need one" }),
        option("data", "further_targets", { type: "array", default: null, help: "More columns to predict, as A,B" }),
        known("data", "event"),
        known("data", "task", { help: "By default it follows from the target" }),
        option(null, "columns", { type: "array", default: null, help: "The columns to learn from, as A,B; by default those of the dictionary, or of most members" }),
        known("data", "drop"),
        known("data", "names"),
        known("data", "group"),
        known("data", "time"),
      ),
      el("label.tick", needsNoTarget, "Members bring arrays or folders of images, which need no target"),
      folded(
        "Data dictionary: types, units, ranges and categories",
        option(null, "dictionary", { help: "In TOML. Without one, the members agree on their columns" }, el("textarea", { rows: 8, spellcheck: "false" })),
      ),
      folded("More about the data: kinds of columns, splitting, file formats", rest("data")),
    ),
    group(
      "Methods",
      el("p.intro", "Those you tick train side by side. Each member also trains alone, as ", el("code", "local"), ", to show whether joining paid."),
      others.length > 0 && el("p.intro", `The team also keeps ${others.join(", ")}.`),
      el("div.choices", methods.map(({ node }) => node)),
    ),
    group(
      "Protections",
      el("p.intro", "By default the coordinator sees only sums over the members, wherever the methods allow. Members read these before they accept, and can insist on them."),
      fields(secureSum(), ...["encrypt", "dp_epsilon", "dp_level", "aggregate"].map((name) => known("training", name))),
      folded(
        "More about protections: fewest members, delta, clipping",
        ...["min_members", "threshold", "dp_delta", "dp_clip", "dp_rounds", "trim", "max_update"].map((name) => known("training", name)),
      ),
    ),
    group(
      "Training",
      fields(
        option(null, "model", { help: `One of ${MODELS.join(", ")}` }, input({ placeholder: "mlp", list: "models" })),
        known("training", "rounds"),
      ),
      el("datalist", { id: "models" }, options(MODELS)),
      folded(
        "Slow or absent members: deadline, quorum, patience",
        known("training", "deadline"),
        known("training", "quorum"),
        option(null, "patience", { type: "number", default: choices.patience, help: "Seconds of silence until a member counts as away" }),
      ),
      folded("More about training: metric, step size, batches, seed", known("training", "metric"), known("training", "lr"), rest("training")),
      el("p.note", "For a model or method of your own, or public rows, use ", el("code", "tailorfed team create"), " on the coordinator."),
    ),
    el("div.submit", problem, el("div.actions", submit, el("a.button", { href: back, click: () => forgetDraft() }, "Cancel"))),
  );
  if (last) setValues(form, valuesOf(last, entries, choices.methods));
  const atFirst = new Map([...form.elements].map((control) => [control.name, valueOf(control)]));
  const isChanged = (name) => valueOf(form.elements[name]) !== atFirst.get(name);
  const forgetDraft = keepDraft(form, draft);

  function request() {
    const chosen = methods.filter((method) => method.chosen());
    if (!chosen.length && !others.length) throw new Error("Tick at least one method.");
    const set = Object.fromEntries(chosen.flatMap((method) => method.settings()));
    const asked = { name: "", data: {}, training: {}, methods: chosen.map(({ name }) => name), set };
    for (const { part, name, made, read } of entries) {
      if (made.value.trim()) (part ? asked[part] : asked)[name] = read(made.value.trim());
    }
    if (!asked.data.target && !needsNoTarget.checked) throw new Error("--target is empty. Say which column to predict, or tick that members bring arrays or images.");
    return withTargetsJoined(last ? { ...asChanges(asked, last, entries, choices.methods, isChanged), warm: isWarm.checked } : asked);
  }

  function pointAt(message) {
    const named = /team .* already|team's name/.test(message) ? "--name" : message.match(/--[a-z-]+/)?.[0];
    const wrong = entries.find(({ name }) => flag(name) === named || message.includes(`at body.${name}:`))?.made;
    if (!wrong) return;
    wrong.ariaInvalid = "true";
    wrong.closest("details")?.setAttribute("open", "");
    wrong.focus({ preventScroll: true });
    wrong.scrollIntoView({ block: "center" });
  }

  form.addEventListener("input", (event) => (event.target.ariaInvalid = null));
  // Members must accept each task, so Enter in a field must not send half of one.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input, select")) event.preventDefault();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(submit, problem, async () => {
      for (const { made } of entries) made.ariaInvalid = null;
      try {
        const team = await send(request());
        forgetDraft();
        fill(document.getElementById("connection"));
        location.hash = `#/teams/${team.id}`;
      } catch (error) {
        pointAt(error.message);
        throw error;
      }
    });
  });
  return form;
}
