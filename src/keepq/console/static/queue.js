// The pages of one queue: searches and repairs, which stream their progress, and the send form.

import { ask, csrfToken } from "./console.js";

const byId = (id) => document.getElementById(id);
const figure = (count) => count.toLocaleString("en-US");
const messages = (count) => `${figure(count)} message${count === 1 ? "" : "s"}`;

/** Yields the server's updates. Throws unless the work ran to its end. */
async function* updates(url, options) {
  const response = await fetch(url, options);
  if (response.redirected) throw new Error("The login has ended. Load the page again.");
  if (!response.ok) {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    throw new Error(page.querySelector("[role=alert]")?.textContent ?? response.statusText);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const update of lines.map((line) => JSON.parse(line))) {
      if (update.error) throw new Error(update.error);
      yield update;
      if (update.finished) return;
    }
  }
  throw new Error("The connection to the server was lost.");
}

// Redrive and delete

const VERBS = {
  redrive: { ask: "Redrive", doing: "Redriving", done: "Redrove", path: "redrive" },
  delete: { ask: "Delete", doing: "Deleting", done: "Deleted", path: "delete-messages" },
};

const dialog = byId("repair");
const showsDiscarded = "discarded" in dialog.dataset;

function showAccount(title, lines) {
  byId("repair-title").textContent = title;
  const paragraph = (textContent) => Object.assign(document.createElement("p"), { textContent });
  byId("repair-account").replaceChildren(...lines.filter(Boolean).map(paragraph));
}

function leftAlone({ skipped, unreadable, matched }, expected) {
  const reasons = Object.entries(skipped);
  const lines = reasons.map(([why, count]) => `Left ${messages(count)}: ${why}.`);
  if (unreadable) lines.push(`Left ${messages(unreadable)} that could not be read.`);
  if (matched < expected) lines.push(`${messages(expected - matched)} had gone or changed meanwhile.`);
  return lines;
}

async function repair(button) {
  const { count, fields, source, then } = button.parentElement.dataset;
  const verb = VERBS[button.dataset.repair];
  const isDelete = verb === VERBS.delete;
  const to = isDelete ? "" : byId("destination").value.trim();
  const [from, home] = showsDiscarded ? ["discarded by", "where each was meant to go"] : ["from", "where each came from"];
  const where = `${from} ${dialog.dataset.queue}` + (isDelete ? "" : ` to ${to || source || home}`);
  const question = `${verb.ask} ${messages(Number(count))} ${where}?`;
  if (!(await ask(isDelete ? `${question} This cannot be undone.` : question, verb.ask, isDelete))) return;

  const stopper = new AbortController();
  const [bar, stop, close] = [dialog.querySelector("progress"), byId("repair-stop"), byId("repair-close")];
  stop.onclick = () => stopper.abort();
  dialog.oncancel = (event) => {
    if (stop.hidden) return;
    event.preventDefault(); // Escape stops the work, and its account stays on show.
    stopper.abort();
  };
  dialog.onclose = () => (then ? location.assign(then) : location.reload());
  [stop.hidden, close.hidden] = [false, true];
  showAccount(`${verb.doing}…`, []);
  dialog.showModal();

  const body = new URLSearchParams(fields);
  body.set("to", to);
  const request = { method: "POST", body, headers: { "x-csrf-token": csrfToken }, signal: stopper.signal };
  let latest;
  try {
    for await (latest of updates(`${dialog.dataset.path}/${verb.path}`, request)) {
      bar.value = latest.finished ? 1 : latest.scanned / latest.total;
      const looked = `Looked at ${figure(latest.scanned)} of ${figure(latest.total)}.`;
      showAccount(`${verb.doing}…`, [`${figure(latest.done)} of ${figure(Number(count))} done. ${looked}`]);
    }
    const others = latest.total > latest.matched && "The other messages were not touched.";
    const lines = [`${verb.done} ${messages(latest.done)} ${where}.`, ...leftAlone(latest, Number(count)), others];
    showAccount(latest.done === Number(count) ? "Done" : "Finished, with some left", lines);
  } catch (error) {
    // The server may have finished one more slice than it reported.
    const done = latest && `${verb.done} at least ${messages(latest.done)}. The rest are where they were.`;
    const stopped = stopper.signal.aborted;
    showAccount(stopped ? "Stopped" : "Not finished", [!stopped && error.message, done]);
  }
  [stop.hidden, close.hidden] = [true, false];
  close.focus();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-repair]");
  if (button) repair(button);
});

// Browse and search

function startSearch(results) {
  const [table, rows] = [results.querySelector("table"), results.querySelector("tbody")];
  const [found, bar, cancel, more] = ["found", "searching", "cancel", "more"].map(byId);
  const isSearch = "search" in results.dataset;
  const criteria = new URLSearchParams(location.search);
  criteria.delete("after");
  let matched = 0; // Stays 0 until all are counted, since a question must give their number.
  let after = null;
  let pinned = null; // Names those that a search counted, since others may come to match.

  /** The buttons act on the selection or, without one, on all that match. */
  function offerRepairs() {
    const buttons = byId("chosen");
    if (!buttons) return;
    const ids = [...rows.querySelectorAll(":checked")].map((box) => box.value);
    const count = ids.length || matched;
    buttons.dataset.count = count;
    buttons.dataset.fields = new URLSearchParams(ids.length ? { id: ids.join(" ") } : (pinned ?? criteria));
    const all = matched ? `all ${figure(matched)}${isSearch ? " found" : ""}` : "all";
    for (const button of buttons.children) {
      button.disabled = !count;
      button.lastElementChild.textContent = ids.length ? `${figure(count)} selected` : all;
    }
    byId("select-shown").checked = ids.length > 0 && ids.length === rows.children.length;
  }

  function describe({ matched, scanned, total, unreadable, finished }) {
    if (!isSearch && total) return messages(total);
    if (!isSearch) return showsDiscarded ? "No discarded messages" : "The queue is empty";
    const among = finished ? messages(total) : `the first ${figure(scanned)} of ${figure(total)}`;
    const unread = unreadable ? `; ${figure(unreadable)} could not be read` : "";
    return `Found ${figure(matched)} in ${among}${unread}`;
  }

  async function load() {
    const isFirst = after === null;
    const query = new URLSearchParams(criteria);
    if (!isFirst) query.set("after", after);
    const stopper = new AbortController();
    cancel.onclick = () => stopper.abort();
    [more.hidden, bar.hidden, cancel.hidden] = [true, !isSearch, !isSearch];
    try {
      for await (const update of updates(`${results.dataset.path}?${query}`, { signal: stopper.signal })) {
        rows.insertAdjacentHTML("beforeend", update.rows); // The server has escaped them.
        table.hidden = !rows.children.length;
        bar.value = update.scanned / (update.total || 1);
        criteria.set("last", update.last);
        after = update.more || !update.finished ? update.after : null;
        if (isFirst) found.textContent = describe(update);
        if (isFirst && update.finished) matched = update.matched;
        if (update.found) pinned = { ...Object.fromEntries(criteria), found: update.found };
      }
    } catch (error) {
      found.textContent += `. ${stopper.signal.aborted ? "Cancelled." : error.message}`;
    }
    [more.hidden, bar.hidden, cancel.hidden] = [!after, true, true];
    byId("shown").textContent = after ? `${figure(rows.children.length)} shown` : "";
    offerRepairs();
  }

  more.onclick = async () => {
    const firstNew = rows.children.length;
    await load();
    rows.children[firstNew]?.querySelector("a").focus();
  };
  table.onchange = ({ target }) => {
    if (target.id === "select-shown") {
      for (const box of rows.querySelectorAll("input")) box.checked = target.checked;
    }
    offerRepairs();
  };
  load();
}

if (byId("results")) startSearch(byId("results"));

// Send

byId("add-attribute")?.addEventListener("click", ({ target }) => {
  const row = target.previousElementSibling.cloneNode(true);
  for (const input of row.querySelectorAll("input")) input.value = "";
  target.before(row);
  row.firstElementChild.focus();
});
