// Filters, paginates and renders the samples. Their fields are those of `SampleView` in sample_views.py.
const PAGE_SIZE = 30;
const MAX_TABLE_CELLS = 600; // A larger table displays only the rows that a claim was checked against.
const VERDICTS_BY_SEVERITY = ["supported", "uncertain", "unsupported"];
// The label of each filter menu's empty option, by the sample field that is also the menu's id.
const FILTERS = { type: "All types", verdict: "All verdicts", finish_reason: "All finish reasons" };
// Words are matched whole, except in scripts that are written without spaces.
const WORD_CHARACTER = String.raw`[[\p{L}\p{N}]--[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]]`;

const getElement = (id) => document.getElementById(id);
const { runs, tables } = JSON.parse(getElement("data").textContent);
const images = document.querySelectorAll("script.image");
const searchTextCache = new WeakMap();
let samples = [];
let matchingSamples = [];
let searchPatterns = [];
let pageStart = 0;

// String children become text nodes, so model output is never parsed as HTML.
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

function renderThumbnail(sample) {
  const src = images[sample.image_index]?.textContent;
  if (!src) return null;
  const button = createElement("button", "thumbnail", Object.assign(new Image(), { src, alt: "Enlarge the image" }));
  button.onclick = () => {
    getElement("zoom").firstElementChild.src = src;
    getElement("zoom").showModal();
  };
  return button;
}

// Scroll only the table, because scrolling the page would move the claim from under the pointer.
function revealCell(cell) {
  const pane = cell.closest(".evidence");
  const [inner, outer] = [cell, pane].map((element) => element.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 2;
  if (inner.left < outer.left || inner.right > outer.right) pane.scrollLeft += inner.left - outer.left;
}

// Add `element` to `claimElements`. Hover and focus highlight all of them, and a click selects them.
function linkToClaim(element, claimElements) {
  const findCell = () => claimElements.find((linked) => linked.matches("td"));
  const setHighlight = (isOn) => {
    claimElements.forEach((linked) => linked.classList.toggle("highlighted", isOn));
    if (isOn && findCell()) revealCell(findCell());
  };
  claimElements.push(element);
  element.onpointerenter = element.onfocus = () => setHighlight(true);
  element.onpointerleave = element.onblur = () => setHighlight(false);
  element.onclick = () => {
    const wasSelected = element.classList.contains("selected");
    document.querySelectorAll(".selected").forEach((linked) => linked.classList.remove("selected"));
    if (wasSelected) return;
    claimElements.forEach((linked) => linked.classList.add("selected"));
    findCell()?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  element.onkeydown = (event) => event.key === "Enter" && element.click();
  element.tabIndex = 0;
  return element;
}

function renderResponse(sample, elementsByClaim) {
  return sample.response.map(([text, index]) => index === null
    ? text
    : linkToClaim(createElement("mark", sample.claims[index].verdict, text), elementsByClaim[index]));
}

function renderClaims(sample, elementsByClaim) {
  const items = sample.claims.map(({ text, verdict, reason }, index) => {
    const badge = createElement("span", `badge ${verdict}`, verdict);
    const item = createElement("li", "", badge, createElement("span", "", text), createElement("small", "", reason));
    return linkToClaim(item, elementsByClaim[index]);
  });
  return items.length > 0 && createElement("ul", "claims", ...items);
}

function renderEvidence(sample, elementsByClaim) {
  if (sample.table_index === null) return null;
  const { title, category_axis, categories, series } = tables[sample.table_index];
  const citationsByCell = Map.groupBy(
    sample.claims.flatMap(({ cells, verdict }, claimIndex) => cells.map((cell) => ({ cell, claimIndex, verdict }))),
    ({ cell }) => String(cell));
  const showsAllRows = categories.length * series.length <= MAX_TABLE_CELLS;
  const body = createElement("tbody", "");
  categories.forEach((category, row) => {
    if (!showsAllRows && !series.some((_, column) => citationsByCell.has(`${row},${column}`))) return;
    const cells = series.map(({ values }, column) => {
      const citations = citationsByCell.get(`${row},${column}`) ?? [];
      const worstVerdict = VERDICTS_BY_SEVERITY.findLast((name) => citations.some(({ verdict }) => verdict === name));
      const cell = createElement("td", `number ${worstVerdict ?? ""}`, values[row]);
      citations.forEach(({ claimIndex }) => elementsByClaim[claimIndex].push(cell));
      return cell;
    });
    body.append(createElement("tr", "", createElement("th", "", category), ...cells));
  });
  const caption = createElement("caption", "", title, !showsAllRows && " (checked rows only)");
  const header = createElement("tr", "",
    createElement("th", "", category_axis), ...series.map(({ name }) => createElement("th", "number", name)));
  const table = createElement("table", "", caption, createElement("thead", "", header), body);
  return createElement("div", "evidence scroll", table);
}

function renderField(label, ...content) {
  return [createElement("dt", "", label), createElement("dd", label.toLowerCase(), ...content)];
}

function renderFields(textByLabel) {
  return Object.entries(textByLabel).flatMap(([label, text]) => renderField(label, text));
}

// Wrap the search matches in `container`. A phrase may span several of its text nodes.
function markMatches(container) {
  const ranges = searchPatterns
    .flatMap((pattern) => [...container.textContent.matchAll(pattern)])
    .map((match) => [match.index, match.index + match[0].length])
    .sort(([first], [second]) => first - second);
  if (!ranges.length) return;
  const walker = document.createTreeWalker(container, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  let offset = 0;
  for (const node of nodes) {
    const parts = [];
    let position = 0;
    for (const range of ranges) {
      const [start, end] = [Math.max(range[0] - offset, position), Math.min(range[1] - offset, node.length)];
      if (start >= end) continue;
      parts.push(node.data.slice(position, start), createElement("mark", "match", node.data.slice(start, end)));
      position = end;
    }
    offset += node.length;
    node.replaceWith(...parts, node.data.slice(position));
  }
}

function renderCard(sample) {
  const elementsByClaim = sample.claims.map(() => []);
  const finishReason = sample.finish_reason && `finish reason: ${sample.finish_reason}`;
  const metadata = [sample.type, `row ${sample.row_number}`, finishReason].filter(Boolean).join(" · ");
  const text = createElement("div", "card-text",
    createElement("span", `badge ${sample.status}`, sample.verdict),
    sample.finish_reason === "length" && createElement("span", "badge truncated", "truncated"),
    createElement("small", "", metadata),
    createElement("dl", "",
      ...renderFields(sample.input_fields),
      ...renderField("Response", ...renderResponse(sample, elementsByClaim)),
      ...renderFields(sample.verdict_fields)),
    renderClaims(sample, elementsByClaim));
  text.querySelectorAll(":scope > .badge, dd, .claims li > *").forEach(markMatches);
  return createElement("article", "panel card", renderThumbnail(sample), text, renderEvidence(sample, elementsByClaim));
}

function showPage(start) {
  pageStart = start;
  const page = matchingSamples.slice(start, start + PAGE_SIZE);
  getElement("cards").replaceChildren(...page.map(renderCard));
  getElement("count").textContent = page.length
    ? `${start + 1} to ${start + page.length} of ${matchingSamples.length}`
    : "No sample matches";
  getElement("previous").disabled = start === 0;
  getElement("next").disabled = start + PAGE_SIZE >= matchingSamples.length;
  if (getElement("samples").getBoundingClientRect().top < 0) getElement("samples").scrollIntoView();
}

function getSearchText(sample) {
  if (!searchTextCache.has(sample)) {
    const texts = [
      sample.verdict,
      ...sample.filters,
      sample.response.map(([text]) => text).join(""),
      ...Object.values(sample.input_fields),
      ...Object.values(sample.verdict_fields),
      ...sample.claims.flatMap(({ text, verdict, reason }) => [text, verdict, reason]),
    ];
    searchTextCache.set(sample, texts.join("\0"));
  }
  return searchTextCache.get(sample);
}

// Return a pattern for each word and each quoted phrase. A final * matches any ending.
function parseQuery(query) {
  const isWordCharacter = (character) => new RegExp(WORD_CHARACTER, "v").test(character);
  const terms = [...query.matchAll(/["“”]([^"“”]*)["“”]?|[^\s"“”]+/g)].map((match) => (match[1] ?? match[0]).trim());
  return terms.filter((term) => term.replace(/\*$/, "")).map((term) => {
    const text = term.replace(/\*$/, "");
    const body = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+").replace(/['’]/g, "['’]");
    const before = isWordCharacter(text[0]) ? `(?<!${WORD_CHARACTER})` : "";
    const after = isWordCharacter(term.at(-1)) ? `(?!${WORD_CHARACTER})` : "";
    return new RegExp(before + body + after, "giv");
  });
}

// The verdict menu also has the benchmark's named filters, such as "hallucinated".
const getFilterValues = (sample, field) => [sample[field], ...(field === "verdict" ? sample.filters : [])].filter(Boolean);

function applyFilters() {
  const selections = Object.keys(FILTERS).map((field) => [field, getElement(field).value]);
  searchPatterns = parseQuery(getElement("search").value);
  matchingSamples = samples.filter((sample) =>
    selections.every(([field, value]) => !value || getFilterValues(sample, field).includes(value))
    && searchPatterns.every((pattern) => getSearchText(sample).search(pattern) >= 0));
  showPage(0);
}

// The URL's fragment is the page's state, so a link, a reload and Back all give the same view.
function showUrlState() {
  const state = new URLSearchParams(location.hash.slice(1));
  const runIndex = runs[state.get("run") - 1] ? state.get("run") - 1 : 0;
  getElement("run").selectedIndex = runIndex;
  document.querySelectorAll(".run").forEach((section, index) => { section.hidden = index !== runIndex; });
  samples = runs[runIndex];
  for (const [field, emptyLabel] of Object.entries(FILTERS)) {
    const groups = Map.groupBy(samples.flatMap((sample) => getFilterValues(sample, field)), (value) => value);
    const namedFilters = field === "verdict" ? samples.flatMap((sample) => sample.filters) : [];
    const keys = new Set([...namedFilters, ...[...groups.keys()].sort()]);
    const options = [...keys].map((key) => new Option(`${key} (${groups.get(key).length})`, key));
    getElement(field).replaceChildren(new Option(emptyLabel, ""), ...options);
    getElement(field).hidden = options.length === 0;
    getElement(field).value = keys.has(state.get(field)) ? state.get(field) : "";
  }
  getElement("search").value = state.get("search") ?? "";
  applyFilters();
}

function formatUrlState() {
  const values = [...Object.keys(FILTERS), "search"].map((id) => [id, getElement(id).value]);
  const run = ["run", getElement("run").selectedIndex + 1];
  return `#${new URLSearchParams([run, ...values.filter(([, value]) => value)])}`;
}

for (const id of ["run", ...Object.keys(FILTERS)]) {
  getElement(id).onchange = () => {
    history.pushState(null, "", formatUrlState());
    showUrlState();
  };
}
getElement("search").oninput = () => {
  applyFilters();
  history.replaceState(null, "", formatUrlState());
};
getElement("previous").onclick = () => showPage(pageStart - PAGE_SIZE);
getElement("next").onclick = () => showPage(pageStart + PAGE_SIZE);
getElement("zoom").onclick = () => getElement("zoom").close();
addEventListener("hashchange", showUrlState);
showUrlState();
