import { el, fill } from "./dom.js";

const PATIENCE_MS = 15000;
const SLOW = /^\/console\/(choices|request)/; // the coordinator may have to load PyTorch for these
const UNREACHABLE = "The coordinator cannot be reached.";
const connection = document.getElementById("connection");

/** `status` is 0 when no answer came. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function call(method, path, body) {
  let answer, text;
  try {
    answer = await fetch(path, {
      method,
      headers: { "Content-Type": "application/json", "X-Tailorfed-Console": "1" },
      body: body && JSON.stringify(body),
      signal: method === "GET" && !SLOW.test(path) ? AbortSignal.timeout(PATIENCE_MS) : null,
    });
    text = await answer.text();
  } catch {
    throw new Refusal(UNREACHABLE, 0);
  }
  const content = answer.headers.get("content-type")?.includes("json") && text ? JSON.parse(text) : null;
  if (answer.ok) return content;
  if (answer.status === 401) {
    // In another tab, so that what was typed here is not lost.
    fill(connection, "Your session has ended. ", el("a", { href: "/sign-in", target: "_blank" }, "Sign in again"), ", and then go on here.");
    throw new Refusal("Your session has ended. Sign in again, by the link at the top.", 401);
  }
  throw new Refusal(content?.detail ?? `The coordinator answered with error ${answer.status}.`, answer.status);
}

/**
 * Shows what `read` gives, again and again until `signal` aborts.
 * Returns a function that does so at once; an older answer that comes later is then dropped.
 */
export function watch(signal, everyMs, read, show) {
  let latest = 0;
  let timer, heard;

  async function refresh() {
    const turn = ++latest;
    const stale = () => signal.aborted || turn !== latest;
    if (stale()) return;
    clearTimeout(timer);
    try {
      const content = await read();
      if (stale()) return;
      await show(content);
      heard = new Date();
      fill(connection);
      document.body.classList.remove("stale");
    } catch (error) {
      if (stale()) return;
      if (!(error instanceof Refusal)) reportError(error);
      if (error.status === 404) return fill(document.querySelector("main"), el("h1", "Not found"), el("p", error.message));
      const shown = heard ? ` This page shows how things stood at ${heard.toLocaleTimeString()}.` : "";
      if (error.status !== 401) fill(connection, `${error.message}${shown} Trying again…`);
      document.body.classList.add("stale");
    }
    if (!stale()) timer = setTimeout(() => document.hidden || refresh(), everyMs);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  refresh();
  return refresh;
}
