// The pages of one queue: searches, repairs, and the forms that send and edit.

import { NO_ANSWER, ask, formToken, reach } from "./console.js";

const byId = (id) => document.getElementById(id);
const figure = (count) => count.toLocaleString("en-US");
const messages = (count) => `${figure(count)} message${count === 1 ? "" : "s"}`;

/** Yields the server's updates. Throws unless the work ran to its end. */
async function* updates(url, options) {
  const reader = (await reach(url, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => ({ done: true }));
  let rest = "";
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const update of lines.map((line) => JSON.parse(line))) {
      if (update.error) throw new Error(update.error);
      yield update;
      if (update.finished) return;
    }
  }
  throw new Error(NO_ANSWER);
}

// Repairs

const VERBS = {
  redrive: { ask: "Redrive", doing: "Redriving", done: "Redrove", path: "redrive" },
  move: { ask: "Move", doing: "Moving", done: "Moved", path: "redrive" },
  release: { ask: "Release", doing: "Releasing", done: "Released", path: "release" },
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
  if (skipped["held by a consumer"]) lines.push("To take one from its consumer, open it or tick it under Messages.");
  if (unreadable) lines.push(`Left ${messages(unreadable)} that could not be read.`);
  if (matched < expected) lines.push(`${messages(expected - matched)} had gone or changed meanwhile.`);
  return lines;
}

/** What it means to a consumer that holds a message. */
function consequence(verb, held, count) {
  const which = count === 1 ? "it" : `${figure(held)} of them`;
  const start = `A consumer may still be working on ${which}, and is not told.`;
  if (verb === VERBS.release) {
    const handle = "fifo" in dialog.dataset ? "Its DeleteMessage will fail, and the message" : "The message";
    return `${start} ${handle} will be delivered again at once, so it may be processed twice.`;
  }
  const twice = verb === VERBS.delete ? "" : " The moved message stays, so it may be processed twice.";
  const order = "fifo" in dialog.dataset ? " The group's next message can be delivered before it has finished." : "";
  return `${start} Its DeleteMessage will succeed, and its ChangeMessageVisibility will fail.${twice}${order}`;
}

/** Asks for one piece of the work after another, and yields the sums so far. */
async function* progressOf(path, fields) {
  const sums = { scanned: 0, matched: 0, done: 0, unreadable: 0, skipped: {} };
  const headers = { "x-csrf-token": await formToken() };
  while (!sums.finished) {
    const reply = await reach(`${dialog.dataset.path}/${path}`, { method: "POST", body: fields, headers });
    const piece = await reply.json();
    for (const name of ["scanned", "matched", "done", "unreadable"]) sums[name] += piece[name];
    for (const [why, count] of Object.entries(piece.skipped)) sums.skipped[why] = (sums.skipped[why] ?? 0) + count;
    sums.total ??= piece.total;
    sums.finished = !piece.cursor;
    fields.set("cursor", piece.cursor);
    yield sums;
    if (piece.error) throw new Error(piece.error);
  }
}

async function run(verb, fields, count, where, then) {
  const [bar, stop, close] = [dialog.querySelector("progress"), byId("repair-stop"), byId("repair-close")];
  let sums;
  stop.onclick = () => (stop.disabled = true);
  dialog.oncancel = (event) => {
    if (stop.hidden) return;
    event.preventDefault(); // Escape stops the work, and its account stays on show.
    stop.disabled = true;
  };
  dialog.onclose = () => {
    stop.disabled = true;
    if (!sums) return; // Nothing was done, so what was typed stays.
    if (then && sums.done) location.assign(then);
    else location.replace(location.pathname + location.search);
  };
  [stop.hidden, stop.disabled, close.hidden, bar.value] = [false, false, true, 0];
  showAccount(`${verb.doing}…`, []);
  dialog.showModal();
  try {
    for await (sums of progressOf(verb.path, fields)) {
      bar.value = sums.finished ? 1 : sums.scanned / sums.total;
      const looked = `Looked at ${figure(sums.scanned)} of ${figure(sums.total)}.`;
      showAccount(`${verb.doing}…`, [`${figure(sums.done)} of ${figure(count)} done. ${looked}`]);
      if (stop.disabled) break;
    }
    const done = `${verb.done} ${messages(sums.done)} ${where}.`;
    const others = sums.total > sums.matched && "The other messages were not touched.";
    if (!sums.finished) showAccount("Stopped", [done, "The rest are where they were."]);
    else showAccount(sums.done === count ? "Done" : "Finished, with some left", [done, ...leftAlone(sums, count), others]);
  } catch (error) {
    // The server may have done a piece whose answer was lost.
    showAccount("Not finished", [error.message, sums && `${verb.done} at least ${messages(sums.done)}.`]);
  }
  [stop.hidden, close.hidden] = [true, false];
  close.focus();
}

async function repair(button) {
  const { source, then, ...data } = button.parentElement.dataset;
  const [verb, count, held] = [VERBS[button.dataset.repair], Number(data.count), Number(data.held)];
  const moves = verb.path === "redrive";
  if (moves && isEdited()) return edit.requestSubmit(edit.querySelector("button"));
  const destination = byId("destination");
  const to = moves ? destination.value.trim() : "";
  if (moves && !to && destination.required) {
    destination.setCustomValidity("Name a queue, since there is none that you can send them back to.");
    destination.addEventListener("input", () => destination.setCustomValidity(""), { once: true });
    return destination.reportValidity();
  }
  const [from, home] = showsDiscarded ? ["discarded by", "where each was meant to go"] : ["from", "where each came from"];
  const where = `${verb === VERBS.release ? "in" : from} ${dialog.dataset.queue}` + (moves ? ` to ${to || source || home}` : "");
  const isDelete = verb === VERBS.delete;
  const question = `${verb.ask} ${messages(count)} ${where}?` + (isDelete ? " This cannot be undone." : "");
  if (!(await ask(held ? `${question}\n\n${consequence(verb, held, count)}` : question, verb.ask, isDelete))) return;

  const fields = new URLSearchParams(data.fields);
  fields.set("to", to);
  if (held) fields.set("held", "");
  await run(verb, fields, count, where, then);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-repair]");
  if (button && !document.querySelector("dialog[open]")) repair(button);
});

// Edit and resend. A redrive takes the edit along, and both have one destination.

const edit = byId("edit");
const isEdited = () => edit && ("unsent" in edit.dataset || edit.elements.body.value !== edit.elements.body.defaultValue.replace(/\r\n?/g, "\n"));

if (edit && byId("destination")) {
  const twins = [byId("destination"), edit.elements.to];
  for (const [index, field] of twins.entries()) field.oninput = () => (twins[1 - index].value = field.value);
}

const reload = document.querySelector(".code-state button");
const reloadQuestion = reload?.dataset.confirm;

reload?.addEventListener("click", () => {
  reload.dataset.confirm = reloadQuestion + (isEdited() ? " The body that you have edited here will be lost." : "");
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
    const allHeld = criteria.get("state") === "in-flight" ? matched : 0;
    const held = ids.length ? rows.querySelectorAll("[data-held]:checked").length : allHeld;
    Object.assign(buttons.dataset, { count, held });
    buttons.dataset.fields = new URLSearchParams(ids.length ? { id: ids.join(" ") } : (pinned ?? criteria));
    const all = matched ? `all ${figure(matched)}${isSearch ? " found" : ""}` : "all";
    for (const button of buttons.children) {
      button.disabled = !count;
      button.hidden = button.dataset.repair === "release" && !held;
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
      const soFar = found.textContent === "Looking…" ? "" : `${found.textContent}. `;
      found.textContent = soFar + (stopper.signal.aborted ? "Cancelled." : error.message);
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
