// Filters and sorts what the page already holds. The page reads without it.
"use strict";
document.documentElement.classList.add("has-script");

const FEWEST_TASKS_SHOWN = 25;
const MOST_TASKS_SHOWN = 200; // until the reader asks for more
const CONFIGS_SHOWN = 15;
const FIGURES_SHOWN = 3;
const ENTITIES = { amp: "&", lt: "<", gt: ">", nbsp: "\u00a0", "#34": '"', "#39": "'" };

// Orders by a key, with the items that lack one last in either direction.
function sortedBy(items, keyOf, reversed) {
  const collator = new Intl.Collator(undefined, { numeric: true });
  const keyed = items.map((item) => ({ item, key: keyOf(item) }));
  keyed.sort((a, b) => {
    if (a.key === null || b.key === null) return (a.key === null) - (b.key === null);
    const areNumbers = typeof a.key === "number" && typeof b.key === "number";
    const order = areNumbers ? a.key - b.key : collator.compare(a.key, b.key);
    return reversed ? -order : order;
  });
  return keyed.map(({ item }) => item);
}

// A task that is not built yet is its markup, as the text of a <noscript>.
function unbuilt(task) {
  return task.firstChild.nodeName === "NOSCRIPT" ? task.firstChild.textContent : null;
}

const searchTexts = new Map();

function searchText(task) {
  if (!searchTexts.has(task)) {
    const markup = unbuilt(task) ?? task.innerHTML;
    const blocks = markup.matchAll(/<(?:pre[^>]*|span class="title"|code)>([^]*?)<\/(?:pre|span|code)>/g);
    const text = Array.from(blocks, (block) => block[1])
      .join("\n")
      .replace(/<\/?mark>|fairtrial explain --\w+ --task/g, "")
      .replace(/&(amp|lt|gt|nbsp|#34|#39);/g, (_, name) => ENTITIES[name]);
    searchTexts.set(task, text.toLowerCase());
  }
  return searchTexts.get(task);
}

function sortKey(task, sort) {
  if (sort === "number") return Number(task.id.slice("task-".length));
  const [column, part] = sort.split(" ");
  const [baseline, candidate] = JSON.parse(task.dataset.values)[column];
  if (part !== "change") return part === "baseline" ? baseline : candidate;
  return baseline === null || candidate === null ? null : candidate - baseline;
}

// The column that the tasks are sorted by takes the last place, unless it has one already.
function showFigures(row, sort) {
  const last = Math.max(parseInt(sort, 10) || 0, FIGURES_SHOWN - 1);
  row.querySelectorAll(":scope > .figure").forEach((figure, column) => {
    figure.hidden = column >= FIGURES_SHOWN - 1 && column !== last;
  });
}

function setUpTasks(section) {
  const form = section.querySelector("form");
  const controls = form.elements;
  const list = section.querySelector(".task-list");
  const heading = section.querySelector(".heading");
  const more = section.querySelector(".more");
  const tasks = Array.from(list.children);
  const has = (words, word) => !word || words.split(" ").includes(word);
  const losses = tasks.filter((task) => has(task.dataset.tags, "worse")).length;
  const firstShown = Math.min(Math.max(losses, FEWEST_TASKS_SHOWN), MOST_TASKS_SHOWN);
  let matching = tasks;
  let shown = 0;

  function showUpTo(count) {
    for (const task of matching.slice(shown, count)) {
      const markup = unbuilt(task);
      // It is this page's own markup, which was escaped when it was written.
      if (markup !== null) task.innerHTML = markup;
      showFigures(task.querySelector("summary"), controls.sort.value);
      if (controls.open.checked) task.firstElementChild.open = true;
      list.append(task);
    }
    shown = Math.min(Math.max(count, shown), matching.length);
    const status = `Showing ${shown.toLocaleString("en")} of ${matching.length.toLocaleString("en")}.`;
    more.querySelector("span").textContent = matching.length ? status : "No task matches.";
    more.querySelector("button").hidden = shown === matching.length;
  }

  function update() {
    const sort = controls.sort.value;
    const reversed = controls.reverse.checked;
    const wanted = controls.search.value.trim().toLowerCase();
    matching = tasks.filter(
      (task) =>
        has(task.dataset.tags, controls.tag.value) &&
        has(task.dataset.slices, controls.slice?.value) &&
        (!wanted || searchText(task).includes(wanted)),
    );
    if (sort) matching = sortedBy(matching, (task) => sortKey(task, sort), reversed);
    else if (reversed) matching.reverse();
    showFigures(heading, sort);
    for (const button of heading.querySelectorAll("button")) {
      const isSorted = parseInt(button.value, 10) === parseInt(sort, 10);
      button.dataset.order = !isSorted ? "" : reversed ? "descending" : "ascending";
    }
    list.replaceChildren();
    shown = 0;
    showUpTo(firstShown);
  }

  function followLink() {
    const task = tasks.find((task) => `#${task.id}` === location.hash);
    if (!task) return;
    if (!task.isConnected) {
      form.reset();
      update();
    }
    if (!task.isConnected) {
      matching = [task, ...matching.filter((other) => other !== task)];
      list.replaceChildren();
      shown = 0;
      showUpTo(firstShown);
    }
    task.firstElementChild.open = true;
    task.scrollIntoView();
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", (event) => {
    if (event.target !== controls.open) return update();
    for (const details of list.querySelectorAll(".task > details")) details.open = controls.open.checked;
  });
  for (const button of heading.querySelectorAll("button")) {
    button.disabled = false;
    button.addEventListener("click", () => {
      controls.reverse.checked = controls.sort.value === button.value && !controls.reverse.checked;
      controls.sort.value = button.value;
      update();
    });
  }
  more.querySelector("button").addEventListener("click", () => {
    const next = matching[shown];
    showUpTo(shown + MOST_TASKS_SHOWN);
    next.querySelector("summary").focus();
  });
  for (const link of document.querySelectorAll("a[data-slice]")) {
    link.addEventListener("click", () => {
      form.reset();
      controls.slice.value = link.dataset.slice;
      update();
    });
  }
  addEventListener("hashchange", followLink);
  update();
  list.classList.add("ready");
  followLink();
}

function setUpConfigs(section) {
  const body = section.querySelector("tbody");
  const headings = Array.from(section.querySelectorAll("thead th"));
  const more = section.querySelector(".more");
  const rows = Array.from(body.rows);
  let shown = CONFIGS_SHOWN;

  function update() {
    Array.from(body.rows).forEach((row, position) => {
      row.hidden = position >= shown && `#${row.id}` !== location.hash;
    });
    more.hidden = shown >= rows.length;
  }

  function cellKey(cell) {
    if ("value" in cell.dataset) return Number(cell.dataset.value);
    return cell.textContent.trim() || null;
  }

  headings.forEach((heading, column) => {
    const button = heading.querySelector("button");
    button.disabled = false;
    button.addEventListener("click", () => {
      const reversed = heading.ariaSort === "ascending";
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = reversed ? "descending" : "ascending";
      body.append(...sortedBy(rows, (row) => cellKey(row.cells[column]), reversed));
      update();
    });
  });
  more.querySelector("button").addEventListener("click", () => {
    const next = body.rows[shown];
    shown = rows.length;
    update();
    next.querySelector("a").focus();
  });

  const dots = new Map(Array.from(section.querySelectorAll("svg a"), (dot) => [dot.getAttribute("href"), dot]));
  for (const row of rows) {
    const dot = dots.get(`#${row.id}`);
    for (const [name, isLit] of [["pointerenter", true], ["focusin", true], ["pointerleave", false], ["focusout", false]]) {
      row.addEventListener(name, () => dot?.classList.toggle("lit", isLit));
    }
  }

  function followLink() {
    update();
    for (const [hash, dot] of dots) dot.classList.toggle("chosen", hash === location.hash);
    rows.find((row) => `#${row.id}` === location.hash)?.scrollIntoView({ block: "nearest" });
  }

  // A jump to the row would scroll the chart away, so the row only comes into view.
  section.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (!link) return;
    event.preventDefault();
    const { scrollX, scrollY } = window;
    location.hash = link.getAttribute("href");
    scrollTo(scrollX, scrollY);
    followLink();
  });
  addEventListener("hashchange", followLink);
  followLink();
}

addEventListener("DOMContentLoaded", () => {
  if (document.querySelector("#tasks form")) setUpTasks(document.querySelector("#tasks"));
  if (document.querySelector("#configs")) setUpConfigs(document.querySelector("#configs"));
});
