// Shows the worklist and the selected scan, and turns the user's actions into edits.
import { dragBox, drawBox } from "./box.js";
import { chosenFiles, droppedFiles } from "./files.js";
import { add, change, earlier, edit, items, names, numbered, post, resultOf, scans, score, undo } from "./scans.js";

const REFRESH_MS = 700; // While many scans are scored, the list changes no more often than this.
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rows = (within = byId("list")) => all(".row", within);
const idOf = (row) => Number(row?.dataset.id);
const rowOf = (id) => byId("list").querySelector(`[data-id="${id}"]`);

let chosen; // The id of the scan that the user turned to. Until then, the first of the list is shown.
let texts = {}; // The HTML of each scan's answer.
let shown = {}; // What the viewer holds.
let downloaded = scans;
let scoring = null;
let adding = Promise.resolve();
let refreshes = 0;

const current = () => scans.find(({ id }) => id === chosen) ?? scans.find(({ id }) => id === idOf(rows()[0]));

function trouble(error) {
  byId("trouble").hidden = !error;
  byId("trouble").firstChild.textContent = error?.message ?? "";
}

// After every change: the viewer follows at once, and the list as soon as the server has sorted it.
function update() {
  byId("viewer").ariaBusy = "true";
  view();
  scoring ??= scoreAll().catch(trouble).finally(() => (scoring = null));
  return Promise.all([refresh().catch(trouble), scoring]);
}

// One request at a time, so that a folder is not held in memory at once. The selected scan goes first.
async function scoreAll() {
  const next = () => [current(), ...scans].find((scan) => scan && !resultOf(scan));
  for (let scan, last = 0; (scan = next()); ) {
    await score(scan);
    if (next() && scan !== current() && Date.now() - last < REFRESH_MS) continue;
    await refresh();
    last = Date.now();
  }
}

async function refresh() {
  const number = ++refreshes;
  const worklist = await post("/worklist", items());
  if (number !== refreshes) return;
  const hadFocus = byId("list").contains(document.activeElement);
  [byId("count").innerHTML, byId("list").innerHTML, texts] = [worklist.count, worklist.list, worklist.texts];
  for (const { id, source } of scans) {
    if (source.shown) rowOf(id)?.firstElementChild.style.setProperty("background-image", `url(${source.shown.thumbnail})`);
  }
  byId("viewer").ariaBusy = "false";
  trouble(null);
  view();
  if (hadFocus) rowOf(current()?.id)?.focus({ preventScroll: true });
}

function view() {
  const wasEmpty = byId("work").hidden;
  byId("drop").hidden = document.body.classList.toggle("working", scans.length > 0);
  byId("work").hidden = byId("clear").hidden = !scans.length;
  if (wasEmpty !== byId("work").hidden) byId("about").open = !scans.length;
  if (!scans.length) document.body.classList.remove("viewing");
  byId("undo").disabled = !earlier.length;
  byId("undo").title = earlier.length ? `Undo ${earlier.at(-1).name} (Ctrl+Z)` : "";
  const scan = current();
  byId("viewer").hidden = !scan;
  if (!scan) return;

  const [order, result] = [rows().map(idOf), resultOf(scan)];
  for (const row of rows()) [row.ariaCurrent, row.tabIndex] = idOf(row) === scan.id ? ["true", 0] : ["false", -1];
  byId("name").textContent = names().get(scan.id);
  byId("place").textContent = `${order.indexOf(scan.id) + 1} of ${order.length}`;
  [byId("lesion").value, byId("label").value, byId("again").hidden] = [scan.lesion, scan.label, !scan.reason];
  const picture = result?.picture ? result : scan.source.shown;
  if (texts[scan.id] !== shown.text) byId("text").innerHTML = texts[scan.id] ?? "";
  if (picture?.picture !== shown.picture?.picture) byId("picture").innerHTML = picture?.picture ?? "";
  const isNew = scan !== shown.scan || picture !== shown.picture;
  shown = { scan, picture, text: texts[scan.id] };
  if (isNew) viewInputs(scan, result?.answer);
}

// Not on every refresh, which would disturb a drag or the typing in a form.
function viewInputs(scan, answer) {
  for (const input of all(".column")) input.value = scan.columns[input.dataset.name] ?? "";
  if (byId("masks")) byId("masks").textContent = scan.masks.map(({ path }) => path).join(", ");
  if (!byId("outline")) return;
  if (shown.picture) drawBox(byId("picture").firstElementChild, shown.picture.region, scan.box);
  all("#corners input").forEach((input, index) => (input.value = scan.box?.[index] ?? ""));
  byId("reject").hidden = Boolean(scan.box) || !answer?.lesion_found;
  byId("reject").ariaPressed = String(Boolean(scan.rejected));
  byId("draw").ariaPressed = "false";
  byId("unbox").hidden = !scan.box;
  const outlined = "If the lesion is elsewhere, drag a box around it. If the scan shows none, reject the outline.";
  const bare = "If you see a lesion, drag a box around it.";
  byId("hint").textContent = scan.box ? "The score is for your box." : answer?.lesion_found && !scan.rejected ? outlined : bare;
}

function select(id) {
  if (!id) return;
  chosen = id;
  view();
  rowOf(id)?.scrollIntoView({ block: "nearest" });
}

function step(offset) {
  select(idOf(rows()[rows().indexOf(rowOf(current().id)) + offset]));
}

// On a narrow screen, the list and the viewer take turns.
function open(isOpen) {
  document.body.classList.toggle("viewing", isOpen);
  if (isOpen) scrollTo(0, 0);
  (isOpen ? byId("name") : rowOf(current().id))?.focus();
}

function amend(name, changes) {
  chosen = current().id;
  edit(name, [chosen], changes);
  update();
}

const setBox = (box) => amend("the box", { box, frame: box && shown.picture.frame, rejected: false });

function remove() {
  const { id } = current();
  const place = rows().indexOf(rowOf(id));
  chosen = idOf(rows()[place + 1] ?? rows()[place - 1]);
  change("the removal", scans.filter((scan) => scan.id !== id));
  update();
}

function takeBack() {
  if (!earlier.length) return;
  chosen = undo() ?? chosen;
  update();
}

function addFiles(files) {
  adding = Promise.all([files, adding]).then(([found]) => found.length && add(found).then(() => void update())).catch(trouble);
}

async function download(name) {
  await adding;
  await update();
  const list = scans;
  const href = URL.createObjectURL(new Blob([await post(`/download/${name}`, items())], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `${name}.csv` }).click();
  downloaded = list;
}

function on(id, type, listener) {
  byId(id)?.addEventListener(type, (event) => {
    if (type === "submit") event.preventDefault();
    listener(event);
  });
}

on("choose", "click", () => byId("files").click());
on("choose-folder", "click", () => byId("folder").click());
for (const id of ["files", "folder"]) on(id, "change", (event) => addFiles(chosenFiles(event.target)));
for (const id of ["scores", "corrections"]) on(id, "click", () => download(id).catch(trouble));
on("undo", "click", takeBack);
on("resume", "click", update);
on("clear", "click", () => {
  change("clearing the list", []);
  update();
  byId("undo").focus();
});

on("list", "click", ({ target }) => {
  if (target.matches(".together")) {
    edit("joining the views", rows(target.closest(".patient")).map(idOf), { lesion: "A" });
    update();
  } else if (target.closest(".row")) {
    select(idOf(target.closest(".row")));
    if (byId("viewer").offsetParent === null) open(true);
  }
});
// A click is lost if a new answer replaces the row while the button is down, so the focus selects too.
on("list", "focusin", ({ target }) => target.matches(".row") && idOf(target) !== current()?.id && select(idOf(target)));
on("list", "keydown", (event) => {
  const action = {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    Home: () => select(idOf(rows()[0])),
    End: () => select(idOf(rows().at(-1))),
    Delete: remove,
    Enter: () => open(true),
  }[event.key];
  if (!action || !event.target.matches(".row")) return;
  event.preventDefault();
  action();
  if (event.key !== "Enter") rowOf(chosen)?.focus();
});
on("viewer", "keydown", (event) => event.key === "Escape" && open(false));
for (const type of ["focusin", "pointerdown"]) on("viewer", type, () => (chosen = current()?.id)); // It must not change under the hand.
on("back", "click", () => open(false));
on("previous", "click", () => step(-1));
on("next", "click", () => step(1));
on("remove", "click", remove);
on("again", "click", () => amend("scoring the file", { reason: "" }));
on("lesion", "change", (event) => amend("the choice of the lesion", { lesion: event.target.value }));
on("label", "change", (event) => amend("the diagnosis", { label: event.target.value }));

// A score belongs to the values and the mask that it was made from, so an edit takes it away.
on("inputs", "input", ({ target }) => {
  const scan = current();
  const changes = target.id === "mask" ? { masks: numbered(chosenFiles(target)) } : { columns: typed() };
  amend(scan.isDraft ? "" : "the edit of the form", { ...changes, isDraft: true });
});
on("inputs", "submit", () => amend("", { columns: typed(), isDraft: false }));
const typed = () => Object.fromEntries(all(".column").map((input) => [input.dataset.name, input.value]));

on("reject", "click", () => amend("the rejection", { rejected: !current().rejected }));
on("draw", "click", ({ target }) => (target.ariaPressed = String(target.ariaPressed !== "true")));
on("unbox", "click", () => {
  byId("draw").focus();
  setBox(undefined);
});
on("corners", "submit", () => setBox(all("#corners input").map((input) => input.valueAsNumber)));
// A finger or a pen on the picture scrolls the page, unless the user has asked to draw.
on("picture", "pointerdown", async (event) => {
  const [picture, scan] = [event.target.closest(".boxable .scan"), current()];
  if (!picture || event.button || (event.pointerType !== "mouse" && byId("draw").ariaPressed !== "true")) return;
  event.preventDefault();
  const box = await dragBox(picture, shown.picture.region, event);
  if (box) setBox(box);
  else drawBox(picture, shown.picture.region, scan.box);
});

document.onkeydown = (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key !== "z" || event.target.matches(".column, [type=number]")) return;
  event.preventDefault();
  takeBack();
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") addFiles(droppedFiles(event.dataTransfer));
};
window.onbeforeunload = (event) => {
  if (scans.length && scans !== downloaded) event.preventDefault();
};
