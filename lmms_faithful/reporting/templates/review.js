const getElement = (id) => document.getElementById(id);
const { storage, fileName, clearedChoice, choices, items, images } = JSON.parse(getElement("data").textContent);
const editing = choices.find((choice) => choice.edits);
const buttons = [...getElement("choices").children];

// An entry is { choice, edits }. Each item has a storage key of its own, so that two tabs do not
// overwrite each other, and a page made again with other items keeps the decisions it shares.
// `item.applied` is the decision that the dataset had when the page was written.
const getStorageKey = (item) => `review:${storage}:${item.id}`;
const entries = new Map();
const undoStack = [];
const getEntry = (item) => entries.get(item.id) ?? item.applied ?? { choice: null, edits: {} };
const hasEdits = (edits) => Object.keys(edits).length > 0;
const offersChoice = (item, name) => (item.choices ?? choices.map((choice) => choice.name)).includes(name);
let position = 0;
let isStorageUnavailable = false;

function showNotice(text) {
  getElement("notice").textContent = text;
  getElement("notice").hidden = !text;
}

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    isStorageUnavailable = true;
    showNotice("This browser does not store your decisions. Save them before you close the page.");
  }
}

function loadEntries() {
  withStorage((store) => {
    for (const item of items) {
      const entry = JSON.parse(store.getItem(getStorageKey(item)));
      const isSuperseded = item.applied && JSON.stringify(item.applied) !== entry?.base;
      entries.set(item.id, entry && !isSuperseded ? normalizeEntry(entry) : null);
    }
  });
}

// An item counts as fixed exactly if it has edits, unless its choice discards them.
function normalizeEntry(entry) {
  if (!editing || choices.find(({ name }) => name === entry.choice)?.discards) return entry;
  if (hasEdits(entry.edits)) return { ...entry, choice: editing.name };
  return entry.choice === editing.name ? { ...entry, choice: null } : entry;
}

function storeEntry(item, entry) {
  entries.set(item.id, entry);
  withStorage((store) => store.setItem(getStorageKey(item), JSON.stringify(entry)));
}

function updateEntry(item, change) {
  const base = JSON.stringify(item.applied);
  const wasDecided = Boolean(getEntry(item).choice || getEntry(item).wasDecided);
  storeEntry(item, normalizeEntry({ ...getEntry(item), ...change, base, wasDecided }));
}

// Consecutive changes from the same `source`, such as typing in one field, are undone together.
function pushUndoStep(changedItems, source = null) {
  if (source && undoStack.at(-1)?.source === source) return;
  undoStack.push({ position, source, previous: changedItems.map((item) => [item, getEntry(item)]) });
}

function undoStep() {
  const step = undoStack.pop();
  if (!step) return;
  for (const [item, { choice, edits }] of step.previous) updateEntry(item, { choice, edits });
  showItem(step.position);
}

function renderField(item, field) {
  const view = Object.assign(document.createElement("label"), { className: "field" });
  const label = Object.assign(document.createElement("span"), { className: "label" });
  const text = document.createElement(field.name ? "textarea" : "span");
  label.textContent = field.label;
  text.className = "text";
  text.classList.toggle("tabular", field.is_tabular);
  text.dir = "auto";
  text.textContent = getEntry(item).edits[field.name] ?? field.text;
  text.classList.toggle("edited", field.name in getEntry(item).edits);
  text.oninput = () => {
    const edits = { ...getEntry(item).edits, [field.name]: text.value };
    if (text.value === field.text || !text.value.trim()) delete edits[field.name];
    pushUndoStep([item], text);
    updateEntry(item, { edits, choice: editing?.name ?? getEntry(item).choice });
    text.classList.toggle("edited", field.name in edits);
    showProgress();
  };
  view.append(label, text);
  return view;
}

function showProgress() {
  const decided = items.map((item) => getEntry(item).choice).filter(Boolean);
  const counts = choices.map(({ name }) => `${decided.filter((c) => c === name).length} ${name}`);
  getElement("summary").textContent = `${decided.length} of ${items.length} decided: ${counts.join(", ")}`;
  getElement("progress").value = decided.length;
  getElement("undo").disabled = !undoStack.length;
  const current = getEntry(items[position]).choice;
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === current);
  if (!isStorageUnavailable) showNotice(decided.length < items.length ? "" : "All are decided. Save them now.");
}

function showItem(index) {
  position = Math.min(Math.max(index, 0), items.length - 1);
  const item = items[position];
  getElement("image").hidden = item.image === null;
  if (item.image !== null) getElement("image").src = images[item.image];
  getElement("image-error").textContent = item.imageError ?? "";
  getElement("image-error").hidden = !item.imageError;
  getElement("fields").replaceChildren(...item.fields.map((field) => renderField(item, field)));
  for (const button of buttons) button.hidden = !offersChoice(item, button.value);
  getElement("position").textContent = `${position + 1} / ${items.length}`;
  for (const pane of document.querySelectorAll("main, section")) pane.scrollTop = 0;
  showProgress();
}

function showUndecided() {
  const first = items.findIndex((item) => !getEntry(item).choice);
  showItem(first < 0 ? position : first);
}

function selectChoice(choice) {
  if (!choice.edits || hasEdits(getEntry(items[position]).edits)) {
    pushUndoStep([items[position]]);
    updateEntry(items[position], { choice: choice.name });
  }
  showItem(choice.edits ? position : position + 1);
  if (choice.edits) document.querySelector("textarea")?.focus();
}

function finishEditing() {
  if (getEntry(items[position]).choice) return showItem(position + 1);
  document.activeElement.blur();
  showNotice("No text was changed, so this item is still undecided.");
}

function clearDecision() {
  pushUndoStep([items[position]]);
  updateEntry(items[position], { choice: null, edits: {} });
  showItem(position);
}

function saveDecisions() {
  // A cleared decision is saved too, because the dataset may have applied it.
  const lines = items.flatMap((item) => {
    const { choice, edits, wasDecided } = getEntry(item);
    if (!choice && !(wasDecided && clearedChoice)) return [];
    return JSON.stringify({ id: item.id, choice: choice ?? clearedChoice, ...edits }) + "\n";
  });
  const href = URL.createObjectURL(new Blob(lines, { type: "application/x-ndjson" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
}

async function loadDecisions() {
  const [file] = getElement("file").files;
  const byId = new Map(items.map((item) => [item.id, item]));
  try {
    const lines = (await file.text()).split("\n").filter((line) => line.trim());
    const rows = lines.map((line) => JSON.parse(line));
    const isCleared = (row) => clearedChoice && row.choice === clearedChoice;
    const matchingRows = rows.filter((row) => byId.has(row.id) && (isCleared(row) || offersChoice(byId.get(row.id), row.choice)));
    pushUndoStep(matchingRows.map((row) => byId.get(row.id)));
    for (const row of matchingRows) {
      const { id, choice, ...edits } = row;
      updateEntry(byId.get(id), { choice: isCleared(row) ? null : choice, edits });
    }
    showUndecided();
    showNotice(`${matchingRows.length} of the ${rows.length} decisions in ${file.name} belong to this page.`);
  } catch {
    showNotice(`${file.name} is not a file that this page saved.`);
  }
  getElement("file").value = "";
}

const keyActions = {
  ArrowLeft: () => showItem(position - 1),
  ArrowRight: () => showItem(position + 1),
  Backspace: clearDecision,
  Delete: clearDecision,
  End: showUndecided,
};

function getKeyAction(event) {
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("textarea");
  if (event.ctrlKey || event.metaKey) {
    return key === "s" ? saveDecisions : key === "z" && !event.shiftKey && !isTyping && undoStep;
  }
  if (event.altKey || event.isComposing) return null;
  // A key that is held down must not decide items that nobody looked at, also by pressing a button.
  const isTextInput = isTyping && (key !== "enter" || event.shiftKey);
  if (event.repeat && !isTextInput && (key === "enter" || key === " ")) return () => {};
  if (isTyping) return key === "escape" ? () => event.target.blur() : !isTextInput && finishEditing;
  const choice = choices.find((c) => c.key.toLowerCase() === key && offersChoice(items[position], c.name));
  return choice ? !event.repeat && (() => selectChoice(choice)) : keyActions[event.key];
}

addEventListener("keydown", (event) => {
  const action = getKeyAction(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("storage", () => {
  loadEntries();
  showItem(position);
});
addEventListener("beforeunload", (event) => isStorageUnavailable && event.preventDefault());
buttons.forEach((button, index) => {
  button.onclick = (event) => {
    // The second click of a double click would land on the next item.
    if (event.detail <= 1) selectChoice(choices[index]);
  };
});
getElement("undo").onclick = undoStep;
getElement("previous").onclick = keyActions.ArrowLeft;
getElement("next").onclick = keyActions.ArrowRight;
getElement("clear").onclick = clearDecision;
getElement("open").onclick = showUndecided;
getElement("save").onclick = saveDecisions;
getElement("load").onclick = () => getElement("file").click();
getElement("file").onchange = loadDecisions;

loadEntries();
showUndecided();
