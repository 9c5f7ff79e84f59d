// Names reach the page only as text nodes and attribute values: nothing here parses markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** el("a.button", { href }, "text"). Functions become listeners, and false or missing children are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if ((value ?? false) !== false) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...present(children));
  return made;
}

/** Keeps the children that are as they should be, and with them the user's selection and focus. */
export function fill(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const options = (names) => names.map((name) => el("option", { value: name }, name));

/** Changes what a select offers, and keeps what the user chose if it is still there. */
export function offer(select, choices) {
  const chosen = select.value;
  fill(select, choices);
  if (select.value !== chosen && choices.some((option) => option.value === chosen)) select.value = chosen;
}

let fields = 0;

export function field(title, control, help, aside) {
  control.id = `field-${++fields}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  const heading = el("div", el("label", { for: control.id }, title), aside && el("code", aside));
  return el("div.field", heading, control, help && el("small", { id: `${control.id}-help` }, help));
}

export const input = (attributes = {}) =>
  el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

export const problemBox = () => el("p.problem", { role: "alert" });

/** Runs what a button asks for, once at a time, and shows a refusal in `problem`. */
export async function attempt(button, problem, action) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true"; // `disabled` would take the keyboard's focus away
  fill(problem);
  try {
    await action();
  } catch (error) {
    fill(problem, error.message);
    problem.scrollIntoView({ block: "nearest" });
  } finally {
    button.ariaDisabled = null;
  }
}

/** A listener that leaves out the second click of a double click, which would hit what the first has changed. */
export const singleClick = (listener) => (event) => event.detail > 1 || listener(event);

export function confirmed(question, consequence, verb) {
  const answers = [el("button", { value: "no", autofocus: true }, "Cancel"), el("button.danger", { value: "yes" }, verb)];
  const dialog = el("dialog", { "aria-label": question }, el("h2", question), el("p", consequence), el("div.actions", answers));
  for (const button of answers) button.addEventListener("click", singleClick(() => dialog.close(button.value)));
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

export const count = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const OVER = ["finished", "stopped", "failed"];
export const ALONE = "local";
const MOST_NAMED = 4;

export function named(members) {
  const names = members.slice(0, MOST_NAMED).map(({ name }) => name).join(", ");
  return members.length > MOST_NAMED ? `${names} and ${count(members.length - MOST_NAMED)} more` : names;
}

export const badge = (state, words = state) => el(`span.state.is-${state}`, words);

export function when(seconds, timeStyle = "short") {
  const date = new Date(1000 * seconds);
  return el("time", { datetime: date.toISOString() }, date.toLocaleString(undefined, { dateStyle: "medium", timeStyle }));
}

export function heading(title) {
  document.title = `${title} · tailorfed`;
  return el("h1", { tabindex: -1 }, title);
}
