// Carries a team's last request into the task's form, and the form's values back as changes to that request.

const written = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));
const methodsOf = (last) => last.methods.flatMap((spec) => (typeof spec === "string" ? spec.split(",").map((name) => ({ name: name.trim() })) : spec));
const lastValue = (last, { part, name }) => (part ? last[part] : last)[name];

/** A request lists all its targets as one option, and the form has a second field for those after the first. */
export function withTargetsApart(request) {
  const [target, ...further_targets] = [request.data.target].flat();
  return { ...request, data: { ...request.data, target, further_targets } };
}

export function withTargetsJoined({ data: { further_targets: further, ...data }, unset, ...request }) {
  if (further?.length) data.target = [data.target, ...further];
  return { ...request, data, unset: unset?.filter((name) => name !== "further_targets") };
}

/** The values of the form's controls, by their names. */
export function valuesOf(last, entries, offered) {
  const values = Object.fromEntries(entries.map((entry) => [entry.made.name, written(lastValue(last, entry))]));
  values["needs-no-target"] = !last.data.target;
  for (const method of offered) {
    const variants = methodsOf(last).filter(({ name }) => name === method.name);
    values[`method.${method.name}`] = variants.length > 0;
    for (const [name, about] of Object.entries(method.settings)) {
      const own = [...new Set(variants.map((variant) => written(variant[name] ?? about.default)))].join(", ");
      values[`set.${method.name}.${name}`] = written(last.set[`${method.name}.${name}`] ?? (own === written(about.default) ? "" : own));
    }
  }
  return values;
}

/** What the form leaves as it was keeps its exact value, and so does all that the form cannot show. */
export function asChanges(asked, last, entries, offered, isChanged) {
  const unset = [];
  for (const entry of entries) {
    const holder = entry.part ? asked[entry.part] : asked;
    if (!(entry.name in holder)) {
      if (isChanged(entry.made.name)) unset.push(entry.name);
    } else if (!isChanged(entry.made.name)) holder[entry.name] = lastValue(last, entry);
  }
  const { methods, set, ...changes } = asked;
  const controlsOf = ({ name, settings }) => [`method.${name}`, ...Object.keys(settings).map((setting) => `set.${name}.${setting}`)];
  if (!offered.flatMap(controlsOf).some(isChanged)) return { ...changes, unset };
  const isOffered = (name) => offered.some((method) => method.name === name);
  const emptied = Object.keys(last.set).filter((key) => isOffered(key.split(".")[0]) && !(key in set));
  return { ...changes, methods: [...methodsOf(last).filter(({ name }) => !isOffered(name)), ...methods], set, unset: [...unset, ...emptied] };
}

/** The last task's methods that the form does not offer, such as the team's own. */
export const otherMethods = (last, offered) => methodsOf(last).map(({ name }) => name).filter((name) => name !== "local" && !offered.some((method) => method.name === name));
