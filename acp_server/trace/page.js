"use strict";
// Text from the session reaches the document only as text nodes. Only the visible rows exist, so size costs little.

const ROW_PX = 24, LANE_PX = 16, MAX_OVERVIEW_PX = 144, OPEN_UP_TO = 1000;
const MARKS_AROUND = 250; // hits that are marked on each side of the current one
const BLOCK_CHARS = 16_000; // a long text is laid out in blocks, each when it comes into view
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const COLOUR_CODES = /\x1b\[[\d;:]*[mK]|\x1b\(B|\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\)/g;
const HUNK_HEADER = /^@@(?: -(\d+),\d+ \+(\d+),\d+ @@)?$/;

const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);

// Time

/** Maps a moment to the time worked until then, so that the user's pauses take no room. */
function clockOf(stretches) {
  const before = [0];
  for (const [start, end] of stretches) before.push(before.at(-1) + end - start);
  const at = moment => {
    let low = 0, high = stretches.length - 1;
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (stretches[middle][0] <= moment) low = middle;
      else high = middle - 1;
    }
    return before[low] + moment - stretches[low][0];
  };
  return { at, total: Math.max(before.at(-1), 1) };
}

function ticks(from, to, count) {
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 3e4, 6e4, 12e4, 3e5, 6e5, 18e5];
  const wanted = (to - from) / 1e3 / count;
  const step = steps.find(each => each >= wanted) ?? Math.ceil(wanted / 36e5) * 36e5;
  const [unit, name] = step >= 36e5 ? [36e5, "h"] : step >= 6e4 ? [6e4, "min"] : [1e3, "s"];
  const marks = [];
  for (let ms = Math.ceil(from / 1e3 / step) * step; ms * 1e3 < to; ms += step) marks.push([ms * 1e3, `${ms / unit} ${name}`]);
  return marks;
}

const dateOf = moment => new Date((data.origin + moment) / 1e3);

// The tree

/** Returns a diff's lines, each with its numbers in the old and the new file. A gap between hunks is null. */
function diffLines(text) {
  let oldNumber, newNumber;
  const lines = text.split("\n").map(line => {
    const header = HUNK_HEADER.exec(line);
    if (!header) return { line, numbers: [line[0] === "+" ? NaN : oldNumber++, line[0] === "-" ? NaN : newNumber++] };
    [oldNumber, newNumber] = [Number(header[1]), Number(header[2])];
    return null;
  });
  return lines.slice(1);
}

/** Returns a section of the details as it is shown and searched. */
function sectionOf([style, heading, text]) {
  if (style === "output") return { style: "code", heading, text: text.replace(COLOUR_CODES, "") };
  if (style !== "diff") return { style, heading, text };
  const lines = diffLines(text);
  return { style, heading, lines, text: lines.map(each => each?.line ?? "").join("\n") };
}

const clock = clockOf(data.worked);
const ancestors = [];
const spans = data.spans.map(([kind, depth, label, title, status, start, end, busy, columns, rawSections]) => {
  const parent = ancestors[depth - 1];
  if (parent) parent.branches = true;
  const sections = rawSections.map(sectionOf).sort((a, b) => (b.style === "fact") - (a.style === "fact"));
  return (ancestors[depth] = {
    kind, depth, label, title, status, columns, sections, parent,
    began: start, start: clock.at(start), end: clock.at(end), busy: busy?.map(clock.at),
    agent: parent?.kind === "agent" ? parent : parent?.agent,
    diffs: sections.filter(section => section.style === "diff"),
    open: depth > 0 || data.spans.length <= OPEN_UP_TO,
  });
});
const view = {
  rows: [], from: 0, to: clock.total,
  selected: null,
  hit: 0, // which of the selected span's hits is the current one
  query: null, // a regular expression
  hits: null, // while searching or filtering: the spans that pass, each with its number of hits
};
const pressed = id => $(id).getAttribute("aria-pressed") === "true";
const failed = span => span.status !== "" && !["undone", "unfinished"].includes(span.status);
const passesFilter = span => !view.hits || span.onPath;

/** Returns how often the search occurs in a span's details. A match in its row alone counts once. */
function countHits(span) {
  if ((pressed("edits") && !span.diffs.length) || (pressed("problems") && !failed(span))) return 0;
  if (!view.query) return 1;
  const count = text => text.match(view.query)?.length ?? 0;
  const inRow = [span.label, span.title, span.status, ...span.diffs.map(diff => diff.heading)].join("\n");
  return span.sections.reduce((sum, section) => sum + count(section.text), 0) || Math.min(count(inRow), 1);
}

function filter() {
  const words = $("search").value.trim();
  view.query = words ? new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
  const isFiltered = words || pressed("edits") || pressed("problems");
  view.hits = isFiltered ? new Map(spans.map(span => [span, countHits(span)]).filter(([, count]) => count)) : null;
  for (const span of spans) span.onPath = false;
  for (let span of view.hits?.keys() ?? []) {
    for (span.onPath = true; (span = span.parent); ) span.onPath = span.open = true;
  }
  select(view.hits?.size && !view.hits.has(view.selected) ? view.hits.keys().next().value : view.selected);
  drawOverview();
}

/** Goes to the next hit, or with -1 to the one before, in the selected span or beyond it. */
function goToHit(step) {
  const next = view.hit + step, from = spans.indexOf(view.selected);
  if (next >= 0 && next < (view.hits.get(view.selected) ?? 0)) return select(view.selected, next);
  const inOrder = [...spans.slice(from + (step > 0)), ...spans.slice(0, from + (step > 0))];
  const span = inOrder[step > 0 ? "find" : "findLast"](each => view.hits.has(each));
  select(span, step > 0 ? 0 : view.hits.get(span) - 1);
}

/** Returns the position among the hits, such as "3 of 12". */
function position() {
  if (!view.hits) return "";
  let total = 0, current = 0;
  for (const [span, count] of view.hits) {
    if (span === view.selected) current = total + view.hit + 1;
    total += count;
  }
  return `${current ? `${current.toLocaleString()} of ` : ""}${total.toLocaleString()}${current ? "" : " found"}`;
}

function select(span, hit = 0) {
  Object.assign(view, { selected: span, hit });
  for (let above = span?.parent; above; above = above.parent) above.open = true;
  $("found").value = position();
  listRows();
  const top = view.rows.indexOf(span) * ROW_PX, scroller = $("scroller");
  const nearest = Math.min(top, Math.max(scroller.scrollTop, top + ROW_PX - scroller.clientHeight));
  const margin = Math.min(2 * ROW_PX, scroller.clientHeight - ROW_PX);
  scroller.scrollTop = Math.abs(nearest - scroller.scrollTop) > ROW_PX ? top - margin : nearest;
  drawRows();
  drawDetails();
}

function listRows() {
  view.rows = spans.filter(span => {
    span.shown = (!span.parent || (span.parent.shown && span.parent.open)) && passesFilter(span);
    return span.shown;
  });
  $("rows").style.height = `${view.rows.length * ROW_PX}px`;
  $("fold").textContent = spans.some(span => span.branches && !span.open) ? "Expand all" : "Collapse all";
}

function zoom(from, to) {
  Object.assign(view, { from, to: Math.max(to, from + 1000) });
  $("whole").hidden = $("window").hidden = from <= 0 && to >= clock.total;
  place($("window"), view.from, view.to, 0, clock.total);
  const marks = ticks(view.from, view.to, Math.max($("axis").clientWidth / 60, 1));
  $("axis").replaceChildren(...marks.map(([at, name]) => place(element("span", "", name), at)));
  drawRows();
}

// Drawing

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.map(child => (typeof child === "string" ? withControlsEscaped(child) : child)));
  return node;
}

function withControlsEscaped(text) {
  return text.replace(CONTROLS, each => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Returns a function that splits texts into pieces with the search marked. It counts hits across its calls. */
function marker(current) {
  let hit = 0;
  return text => {
    const pieces = [];
    let done = 0;
    for (const { 0: found, index } of view.query ? text.matchAll(view.query) : []) {
      if (Math.abs(hit - current) <= MARKS_AROUND) {
        pieces.push(text.slice(done, index), element("mark", hit === current ? "current" : "", found));
        done = index + found.length;
      }
      hit++;
    }
    return [...pieces, text.slice(done)];
  };
}

function place(node, start, end, from = view.from, to = view.to) {
  const share = moment => Math.max(-1, Math.min(101, (100 * (moment - from)) / (to - from)));
  node.style.left = `${share(start)}%`;
  if (end !== undefined) node.style.width = `${share(end) - share(start)}%`;
  return node;
}

/** Returns what a span's time was spent on: a class name, a start and an end for each part. */
function bars(span) {
  const hue = failed(span) ? "failed" : span.kind;
  if (!span.busy) return [[hue, span.start, span.end]];
  const waited = span.kind === "tool" && span.busy[0] - span.start > 1e5;
  return [waited ? ["waiting", span.start, span.busy[0]] : ["reach", span.start, span.end], [hue, ...span.busy]];
}

function rowOf(span, at) {
  const name = element("span", "name", element("span", "twist"), element("span", "label", span.label));
  name.append(element("span", "title", ...marker(-1)(span.title)));
  name.style.setProperty("--depth", span.depth);
  if (span.diffs.length) {
    const count = sign => span.diffs.flatMap(diff => diff.lines).filter(each => each?.line[0] === sign).length;
    name.append(element("span", "churn", element("ins", "", `+${count("+")}`), element("del", "", `−${count("-")}`)));
  }
  if (span.status) name.append(element("span", "status", span.status));
  const track = element("span", "track", ...bars(span).map(([hue, ...times]) => place(element("i", hue), ...times)));
  const row = element("div", `row ${span.kind}`, name, track, ...span.columns.map(text => element("span", "", text)));
  row.classList.toggle("context", Boolean(view.hits && !view.hits.has(span)));
  row.style.top = `${at * ROW_PX}px`;
  Object.assign(row, { role: "treeitem", ariaLevel: span.depth + 1, ariaSelected: span === view.selected, span });
  if (span.branches) row.ariaExpanded = span.open;
  if (span === view.selected) $("scroller").setAttribute("aria-activedescendant", (row.id = "selected"));
  return row;
}

function drawRows() {
  $("scroller").removeAttribute("aria-activedescendant");
  const first = Math.max(Math.floor($("scroller").scrollTop / ROW_PX) - 20, 0);
  const visible = view.rows.slice(first, first + Math.ceil($("scroller").clientHeight / ROW_PX) + 40);
  $("rows").replaceChildren(...visible.map((span, at) => rowOf(span, first + at)));
}

function diffOf(lines, mark) {
  if (!lines.length) return element("div", "code", "No lines changed.");
  const diff = element("div", "diff");
  const widest = lines.reduce((most, each) => Math.max(most, each?.numbers[0] || 0, each?.numbers[1] || 0), 0);
  diff.style.setProperty("--digits", String(widest).length);
  for (const each of lines) {
    const row = each ? element("div", { "+": "added", "-": "removed" }[each.line[0]] ?? "", ...mark(each.line)) : element("hr", "");
    if (each) [row.dataset.old, row.dataset.new] = each.numbers.map(number => number || "");
    diff.append(row);
  }
  return diff;
}

function textOf(style, text, mark) {
  if (text.length <= BLOCK_CHARS) return element("div", style, ...mark(text));
  const blocks = element("div", style);
  for (let start = 0, end; start < text.length; start = end) {
    end = text.indexOf("\n", start + BLOCK_CHARS) + 1 || text.length; // no hit spans two lines
    blocks.append(element("div", "block", ...mark(text.slice(start, end))));
  }
  return blocks;
}

function drawDetails() {
  const span = view.selected, pane = $("details");
  if (!span || !passesFilter(span)) return pane.replaceChildren(span ? element("p", "", "Nothing matches.") : "");
  const facts = element("dl", ""), mark = marker(view.hit);
  const fact = (name, ...pieces) => facts.append(element("dt", "", name), element("dd", "", ...pieces));
  const figures = { Began: dateOf(span.began).toLocaleString(), Took: span.columns[0], Cost: span.columns[2], Outcome: span.status };
  for (const [name, text] of Object.entries(figures)) if (text) fact(name, text);
  const title = span.kind === "step" ? "" : span.title;
  pane.replaceChildren(element("h2", span.kind, element("span", "", span.label), title), facts);
  for (const { style, heading, text, lines } of span.sections) {
    if (style === "fact") fact(heading, ...mark(text));
    else pane.append(element("h3", "", heading), lines ? diffOf(lines, mark) : textOf(style, text, mark));
  }
  pane.scrollTop = 0;
  const current = pane.querySelector("mark.current");
  if (!current) return;
  // The hit's block and its neighbours need their true heights. Only the pane scrolls, so the search box stays in view.
  const block = current.closest(".block");
  for (const each of [block?.previousSibling, block, block?.nextSibling]) each?.classList.remove("block");
  const offset = current.getBoundingClientRect().bottom - pane.getBoundingClientRect().top;
  if (offset > pane.clientHeight) pane.scrollTop = offset - pane.clientHeight / 2;
}

// The overview: the session's own work in the first lane, and each subagent in the first lane that is free.

const agents = spans.filter(span => span.kind === "agent").sort((a, b) => a.start - b.start);
const laneEnds = [Infinity];
for (const agent of agents) {
  const free = laneEnds.findIndex(end => end <= agent.start);
  agent.lane = free < 0 ? laneEnds.length : free;
  laneEnds[agent.lane] = agent.end;
}
const lanePx = Math.min(LANE_PX, MAX_OVERVIEW_PX / laneEnds.length), MARGIN_PX = 5;
const laneOf = span => span.lane ?? span.agent?.lane ?? 0;
const inOverview = [...agents, ...spans.filter(span => span.kind === "step" || span.kind === "tool")];

function drawOverview() {
  const canvas = $("canvas"), height = laneEnds.length * lanePx + 2 * MARGIN_PX, scale = devicePixelRatio;
  canvas.style.height = `${height}px`;
  Object.assign(canvas, { width: canvas.clientWidth * scale, height: height * scale });
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas), perTime = canvas.clientWidth / clock.total;
  pen.scale(scale, scale);
  for (const span of inOverview) {
    const inset = lanePx * (span.kind === "agent" ? 0.06 : 0.25), top = MARGIN_PX + laneOf(span) * lanePx + inset;
    pen.globalAlpha = (span.kind === "agent" ? 0.35 : 1) * (passesFilter(span) ? 1 : 0.2);
    for (const [hue, start, end] of bars(span).filter(([hue]) => hue !== "reach")) {
      pen.fillStyle = style.getPropertyValue(`--${hue}`);
      pen.fillRect(start * perTime, top, Math.max((end - start) * perTime - 1.5, 1.5), lanePx - 2 * inset);
    }
  }
}

function pointedAt(event) {
  const box = $("canvas").getBoundingClientRect();
  const share = Math.max(0, Math.min(1, (event.clientX - box.left) / box.width));
  return { x: event.clientX, at: share * clock.total, lane: Math.floor((event.clientY - box.top - MARGIN_PX) / lanePx) };
}

// Input

let drag = null;
$("lanes").onpointerdown = event => {
  drag = pointedAt(event);
  $("lanes").setPointerCapture(event.pointerId);
};
$("lanes").onpointermove = event => {
  if (!drag) return;
  const { x, at } = pointedAt(event);
  if ((drag.moved ||= Math.abs(x - drag.x) > 3)) zoom(Math.min(at, drag.at), Math.max(at, drag.at));
};
$("lanes").onpointerup = () => {
  if (!drag) return;
  const { at, lane, moved } = drag;
  const slack = clock.total / $("canvas").clientWidth; // one pixel, so that the shortest bar can be hit
  const here = span => laneOf(span) === lane && span.start - slack <= at && at <= span.end + slack;
  const firstInView = span => !span.agent && span.kind === "step" && span.end > view.from;
  const selectable = inOverview.filter(passesFilter);
  const span = moved ? selectable.find(firstInView) : selectable.findLast(here);
  drag = null;
  if (span) select(span);
};
$("lanes").onpointercancel = () => (drag = null);

$("rows").onmousedown = event => {
  const span = event.target.closest(".row")?.span;
  if (!span) return;
  event.preventDefault(); // the row is about to be replaced, and the focus would go with it
  $("scroller").focus({ preventScroll: true });
  if (event.target.matches(".twist")) span.open = !span.open;
  else if (event.detail === 2) zoom(span.start, span.end);
  select(span);
};
$("scroller").onscroll = drawRows;

/** Handles a key that moves through the tree, and returns whether it was one. */
function moveBy(key) {
  const span = view.selected, at = view.rows.indexOf(span), page = Math.floor($("scroller").clientHeight / ROW_PX);
  const last = view.rows.length - 1;
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + page, PageUp: at - page, Home: 0, End: last }[key];
  if (last < 0) return false;
  if (to !== undefined) select(view.rows[Math.max(0, Math.min(last, to))]);
  else if (key === "ArrowLeft" && !(span.branches && span.open)) select(span.parent ?? span);
  else if (key === "ArrowLeft" || key === "ArrowRight") select(Object.assign(span, { open: key === "ArrowRight" }));
  else return false;
  return true;
}

$("search").oninput = filter;
for (const id of ["edits", "problems"]) {
  $(id).onclick = () => {
    $(id).setAttribute("aria-pressed", !pressed(id));
    filter();
  };
}
$("fold").onclick = () => {
  const open = spans.some(span => span.branches && !span.open);
  for (const span of spans) span.open = open || span.depth > 0;
  let span = view.selected;
  while (!open && span?.parent) span = span.parent;
  select(span);
};
$("whole").onclick = () => zoom(0, clock.total);
document.onkeydown = event => {
  const { key, target } = event, isTyping = target === $("search");
  if (event.altKey || event.metaKey || (event.ctrlKey && key !== "/") || event.isComposing) return;
  if (key === "Escape") return zoom(0, clock.total);
  if (key === "/" && !isTyping) focusSearch();
  else if (key === "Enter" && isTyping && view.hits?.size) goToHit(event.shiftKey ? -1 : 1);
  else if (key === "Enter" && target === $("scroller") && view.selected) zoom(view.selected.start, view.selected.end);
  else if (isTyping ? !["ArrowUp", "ArrowDown"].includes(key) : target === $("details")) return; // they use keys too
  else if (!moveBy(key)) return;
  else if (!isTyping) $("scroller").focus();
  event.preventDefault();
};

function focusSearch() {
  $("search").focus();
  $("search").select();
}

function searchFromAddress() {
  $("search").value = new URLSearchParams(location.hash.slice(1)).get("search") ?? "";
  filter();
}
window.onhashchange = searchFromAddress;

function redraw() {
  drawOverview();
  zoom(view.from, view.to);
}
window.onresize = matchMedia("(prefers-color-scheme: dark)").onchange = redraw;

$("title").textContent = document.title = withControlsEscaped(data.title || "An empty session");
$("about").textContent = withControlsEscaped(`${data.project} · ${data.id} · ${dateOf(0).toLocaleString()}`);
$("totals").append(...data.totals.map(([figure, name]) => element("div", "", element("dt", "", name), element("dd", "", figure))));
view.selected = spans[0];
redraw();
searchFromAddress();
