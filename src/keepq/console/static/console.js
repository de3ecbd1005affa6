// What every page has: live regions, questions before destructive actions, local times, charts.

const LIVE_INTERVAL_MS = 2000;
const LIVE_TIMEOUT_MS = 15000;
const TYPING_PAUSE_MS = 150;

const CONSOLE = new URL("..", import.meta.url);

// Requests

export const NO_ANSWER = "The server does not answer. It may be down, or out of reach.";
export const LOGIN_ENDED = "Your login has ended. Log in again in another tab, then repeat this here.";

/** Like `fetch`, but any failure is thrown, in words that are fit to show. */
export async function reach(url, options = {}) {
  const response = await fetch(url, options).catch(() => {
    throw new Error(NO_ANSWER);
  });
  if (response.redirected) throw new Error(LOGIN_ENDED);
  if (response.ok) return response;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const said = page.querySelector("[role=alert]")?.textContent;
  // Only a proxy's own error page lacks the alert.
  throw Object.assign(new Error(said ?? NO_ANSWER), { status: said && response.status });
}

/** The page's own token is void once the visitor has logged in again. */
export const formToken = async () => (await reach(new URL("form-token", CONSOLE))).text();

function problemNotice(id, text) {
  document.getElementById(id)?.remove();
  const notice = Object.assign(document.createElement("p"), { id, className: "notice bad", textContent: text });
  notice.setAttribute("role", "alert");
  if (text.includes(LOGIN_ENDED)) {
    const link = { href: new URL("login", CONSOLE), target: "_blank", textContent: "Log in" };
    notice.append(" ", Object.assign(document.createElement("a"), link));
  }
  return notice;
}

// Times

function localTime(date, style) {
  const two = (number) => String(number).padStart(2, "0");
  const minute = `${two(date.getHours())}:${two(date.getMinutes())}`;
  const second = `${minute}:${two(date.getSeconds())}`;
  const day = `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
  return { minute, second, full: `${day} ${second}` }[style];
}

export function localizeTimes(root) {
  for (const time of root.querySelectorAll("time[data-style]")) {
    time.textContent = localTime(new Date(time.dateTime), time.dataset.style);
    time.title = time.dateTime;
  }
}

// Live regions: each element with data-live and an id follows the server's page.

/** Changes `old` in place to match `fresh`, so that focus, selection and scrolling survive. */
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(".chart:hover") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const byId = new Map([...old.children].filter((each) => each.id).map((each) => [each.id, each]));
  const unnamed = [...old.childNodes].filter((each) => !each.id);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = child.id ? byId.get(child.id) : unnamed.shift();
    if (match?.nodeName !== child.nodeName) return child;
    morph(match, child);
    return match;
  });
  const kept = new Set(wanted);
  for (const child of [...old.childNodes]) if (!kept.has(child)) child.remove();
  let place = old.firstChild;
  for (const child of wanted) {
    if (child === place) place = place.nextSibling;
    else old.insertBefore(child, place);
  }
}

function showLiveState(text, tone) {
  const state = document.getElementById("live-state");
  if (state.textContent !== text) state.textContent = text;
  state.className = `live-state ${tone}`;
}

// Unlike a reload, it never repeats a POST.
const loadAgain = () => location.replace(location.pathname + location.search);

let newestRefresh = 0;
// Into a form that is yet to be posted, or that the server has handed back.
let hasTyped = document.querySelector("form [role=alert]") !== null;

document.addEventListener("input", ({ target }) => (hasTyped ||= target.form?.method === "post"));

export async function refresh() {
  const ticket = ++newestRefresh;
  try {
    const signal = AbortSignal.timeout(LIVE_TIMEOUT_MS);
    const response = await reach(location.href, { headers: { "x-live": "1" }, signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (ticket !== newestRefresh || dialog.open) return;
    localizeTimes(page);
    const focused = document.activeElement;
    for (const region of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(region.id);
      if (!fresh) return loadAgain(); // The page has changed its shape.
      const tails = [...region.querySelectorAll("[data-tail]")].filter(isAtEnd);
      morph(region, fresh);
      tails.forEach(scrollToEnd);
    }
    // A row that moved has lost the focus.
    if (document.activeElement !== focused) focused?.focus({ preventScroll: true });
    document.getElementById("gone")?.remove();
    showLiveState("Live", "good");
  } catch (error) {
    if (error.message === LOGIN_ENDED && !hasTyped) return loadAgain();
    showFailure(error);
  }
}

/** A page without live regions still learns that what it shows has been deleted. */
async function checkPresence(url) {
  try {
    await reach(url, { signal: AbortSignal.timeout(LIVE_TIMEOUT_MS) });
    // One of the same name has been made, so this page's figures are another's.
    if (document.getElementById("gone") && !hasTyped) return loadAgain();
    if (!document.getElementById("gone")) showLiveState("", "");
  } catch (error) {
    showFailure(error);
  }
}

function showFailure(error) {
  if (error.status === 404) return showGone(error.message);
  const causes = { [NO_ANSWER]: "the server does not answer", [LOGIN_ENDED]: "your login has ended" };
  const cause = causes[error.message] ?? (error.status === 403 ? "this key may not see it" : "the server failed");
  showLiveState(`Not updating: ${cause}`, "bad");
}

function showGone(reason) {
  showLiveState("Gone", "bad");
  for (const region of document.querySelectorAll("[data-live]")) region.hidden = true;
  if (document.getElementById("gone")) return;
  document.querySelector("main").prepend(problemNotice("gone", `What this page showed is gone. ${reason}`));
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;
const scrollToEnd = (box) => (box.scrollTop = box.scrollHeight);

async function stayLive() {
  const presence = document.querySelector("[data-presence]")?.dataset.presence;
  if (!document.hidden) {
    if (document.querySelector("[data-live]")) await refresh();
    else if (presence) await checkPresence(presence);
  }
  setTimeout(stayLive, LIVE_INTERVAL_MS);
}

// A GET form with data-filter applies as one types.

let typingTimer;

document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-filter]")) return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => {
    const filled = [...new FormData(target.form)].filter(([, value]) => value);
    history.replaceState(null, "", `?${new URLSearchParams(filled)}`);
    refresh();
  }, TYPING_PAUSE_MS);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.select();
});

// A form or its button with data-confirm asks that question first.

const dialog = document.getElementById("confirm");

export function ask(question, label, dangerous) {
  const yes = document.getElementById("confirm-yes");
  document.getElementById("confirm-question").textContent = question;
  yes.textContent = label;
  yes.className = dangerous ? "danger" : "primary";
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

// A form is posted once, and only when the server and the login are there to take it.

const REPOST_AFTER_MS = 10000; // The visitor may have stopped the loading, which no event tells.
let isPosting = false;
let isCleared = false;

addEventListener("pageshow", () => (isPosting = false));

async function mayPost(form, submitter) {
  const question = submitter?.dataset.confirm ?? form.dataset.confirm;
  const label = submitter?.textContent.trim() || "Go on";
  if (question && !(await ask(question, label, submitter?.matches(".danger")))) return false;
  if (form.matches(".login")) return true;
  try {
    form.elements.csrf.value = await formToken();
    return true;
  } catch (error) {
    if (error.message === LOGIN_ENDED && form.matches(".who")) return true;
    const notice = problemNotice("not-posted", `Nothing was done. ${error.message}`);
    if (form.closest("[data-live], header")) document.querySelector("main").prepend(notice);
    else form.append(notice);
    notice.scrollIntoView({ block: "nearest" });
    return false;
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "post" || isCleared) return;
  event.preventDefault();
  if (isPosting) return;
  isPosting = true;
  // A form cannot be submitted again until this event is over.
  await new Promise((resolve) => setTimeout(resolve));
  isPosting = await mayPost(form, submitter);
  if (!isPosting) return;
  setTimeout(() => (isPosting = false), REPOST_AFTER_MS);
  isCleared = true;
  form.requestSubmit(submitter);
  isCleared = false;
});

// A chart's legend shows the figures under the pointer.

function showReadings(plot, fraction) {
  const chart = plot.closest(".chart");
  if (!chart.dataset.times) return;
  const times = chart.dataset.times.split(",");
  const last = times.length - 1;
  const index = Math.round(Math.min(1, Math.max(0, fraction ?? 1)) * last);
  for (const figure of chart.querySelectorAll("[data-readings]")) {
    figure.textContent = figure.dataset.readings.split("|")[index];
  }
  const x = (plot.viewBox.baseVal.width * index) / Math.max(1, last);
  plot.querySelector(".cursor").setAttribute("d", fraction === null ? "" : `M${x},0V100`);
  const when = localTime(new Date(Number(times[index])), "second");
  chart.querySelector(".pointed").textContent = `at ${when}`;
  if (fraction !== null) return;
  for (const each of chart.querySelectorAll("[data-resting]")) each.textContent = each.dataset.resting;
}

document.addEventListener("pointermove", ({ target, clientX }) => {
  const plot = target.closest?.(".chart svg");
  const box = plot?.getBoundingClientRect();
  if (plot) showReadings(plot, (clientX - box.left) / box.width);
});

document.addEventListener("pointerout", ({ target }) => {
  const plot = target.closest?.(".chart svg");
  if (plot) showReadings(plot, null);
});

localizeTimes(document);
document.querySelectorAll("[data-tail]").forEach(scrollToEnd);
if (document.querySelector("[data-live]")) showLiveState("Live", "good");
setTimeout(stayLive, LIVE_INTERVAL_MS);
