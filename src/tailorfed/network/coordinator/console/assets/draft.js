// What is typed into a form lasts as long as its tab, through Back, Forward and a reload.

const isBox = (control) => control.type === "checkbox";
export const valueOf = (control) => (isBox(control) ? control.checked : control.value);

/** Puts values into a form's controls, by their names. */
export function setValues(form, values) {
  for (const control of form.elements) {
    if (!Object.hasOwn(values, control.name)) continue;
    control[isBox(control) ? "checked" : "value"] = values[control.name];
    control.dispatchEvent(new Event("change"));
  }
}

/** Restores the form's draft, and stores each further change. Returns a function that forgets it. */
export function keepDraft(form, key) {
  const draft = JSON.parse(sessionStorage.getItem(key) ?? "{}");
  setValues(form, draft);
  for (const control of form.elements) {
    if (Object.hasOwn(draft, control.name)) control.closest("details")?.setAttribute("open", "");
  }
  form.addEventListener("input", ({ target }) => {
    draft[target.name] = valueOf(target);
    sessionStorage.setItem(key, JSON.stringify(draft));
  });
  return () => sessionStorage.removeItem(key);
}
