// The page's scans and their answers; the server keeps nothing.
//
// A scan is what the user gave, and is replaced whole by each edit, so undo only has to keep the earlier lists.
// Its `source` lives on through the edits. It holds the file, and an answer for each box, mask and value that was scored.
import { base64 } from "./files.js";

export const setup = JSON.parse(document.getElementById("top").dataset.setup);
export const earlier = []; // For undo: the list before each change, and the name of the change.
export let scans = [];
let lastId = 0;

// The app as a whole cannot answer, so no scan is at fault.
class Unavailable extends Error {}

export async function post(path, body) {
  const headers = { "Content-Type": "application/json", "X-Model": setup.model };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Unavailable("The app does not answer. Start `bus app` again; your work on this page is kept.");
  });
  const answer = await response.json().catch(() => ({ detail: "The app failed. Its terminal says why." }));
  if (!response.ok) throw new (response.status === 409 ? Unavailable : Error)(answer.detail);
  return answer;
}

// Without a name, the change is part of the one before it.
export function change(name, list) {
  if (name) earlier.push({ name, scans });
  scans = list;
}

export function edit(name, ids, changes) {
  change(name, scans.map((scan) => (ids.includes(scan.id) ? { ...scan, ...changes } : scan)));
}

// It gives the id of a scan that has changed back.
export function undo() {
  const undone = new Set(scans);
  scans = earlier.pop().scans;
  return scans.find((scan) => !undone.has(scan))?.id;
}

export const numbered = (files) => files.map((file) => ({ ...file, id: ++lastId, results: new Map() }));

// A mask may also come before or after its scan, unless the new files have the same names, as another patient's may.
export async function add(files) {
  const paths = new Set(files.map(({ path }) => path));
  const single = scans.filter((scan) => !scan.masks.length && !paths.has(scan.source.path));
  const sources = [...single.map((scan) => scan.source), ...numbered(files)];
  const pairs = await post("/pair", sources.map(({ path }) => path));
  const used = new Set(pairs.flatMap((pair) => pair.masks.map((index) => sources[index].id)));
  const list = new Map(scans.filter((scan) => !used.has(scan.id)).map((scan) => [scan.id, scan]));
  for (const { index, reason, masks: places } of pairs) {
    const [source, masks] = [sources[index], places.map((place) => sources[place])];
    const isDraft = setup.needsValues || (setup.needsMask && !masks.length);
    if (index >= single.length) list.set(source.id, { id: source.id, source, reason, masks, isDraft, columns: {}, lesion: "", label: "" });
    else if (masks.length && list.has(source.id)) list.set(source.id, { ...list.get(source.id), masks, isDraft });
  }
  change("adding the files", [...list.values()]);
}

// A draft is not scored yet, but sent all the same, for its picture.
const keyOf = (scan) => JSON.stringify([scan.box, scan.frame, scan.masks.map(({ id }) => id), scan.isDraft || scan.columns]);

export function resultOf(scan) {
  if (scan.reason) return { error: `By its name, this file is no scan: ${scan.reason}.` };
  const result = scan.source.results.get(keyOf(scan));
  return result && scan.isDraft && result.picture ? { ...result, answer: null, error: "" } : result;
}

export async function score(scan) {
  const { source, box, frame, columns } = scan;
  const files = [source.file, ...scan.masks.map((mask) => mask.file)];
  let result;
  try {
    if (files.reduce((bytes, file) => bytes + file.size, 0) > setup.maxBytes) throw new Error(setup.tooLarge);
    const [content, ...masks] = await Promise.all(files.map(base64));
    result = source.shown = await post("/score", { scan: content, masks, box, frame, columns });
    if (!scan.isDraft) source.first ??= result.answer;
  } catch (error) {
    if (error instanceof Unavailable) throw error;
    result = { error: error.message };
  }
  source.results.set(keyOf(scan), result);
}

// Each scan's path, by its id. Equal paths are numbered in the order in which they came.
export function names() {
  const same = Map.groupBy(scans, (scan) => scan.source.path);
  const name = (scan, own) => scan.source.path + (own.length > 1 ? ` #${own.indexOf(scan) + 1}` : "");
  return new Map(scans.map((scan) => [scan.id, name(scan, same.get(scan.source.path))]));
}

// The scans as the server's `Item`.
export function items() {
  const files = names();
  return scans.map((scan) => {
    const { id, box, rejected, lesion, label, columns, source } = scan;
    const { answer, error, seen } = resultOf(scan) ?? {};
    const given = { id, box, rejected, lesion, label, columns, file: files.get(id), masks: scan.masks.map(({ path }) => path) };
    return { ...given, answer, error, seen, first_answer: source.first, needs_input: scan.isDraft };
  });
}
