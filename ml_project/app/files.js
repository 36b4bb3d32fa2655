// From what the user drops or chooses to files with their paths, and from a file to the text of a request.
const isHidden = (path) => /(^|\/)(\.|__MACOSX\/|(DICOMDIR|Thumbs\.db|desktop\.ini)$)/i.test(path);

export function chosenFiles(input) {
  const files = [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
  input.value = ""; // Or choosing the same file again would be no change.
  return sorted(files);
}

export async function droppedFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? filesIn(entry) : { file, path: file.name };
  });
  return sorted((await Promise.all(found)).flat());
}

async function filesIn(entry) {
  const result = (method) => new Promise(method);
  if (entry.isFile) return [{ file: await result(entry.file.bind(entry)), path: entry.fullPath.slice(1) }];
  const [reader, files] = [entry.createReader(), []];
  // A folder is listed in batches.
  for (let batch; (batch = await result(reader.readEntries.bind(reader))).length; ) {
    files.push(...(await Promise.all(batch.map(filesIn))).flat());
  }
  return files;
}

function sorted(files) {
  return files.filter(({ path }) => !isHidden(path)).sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
}

export function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("The file cannot be read. If it has been moved or changed, choose it again."));
    reader.readAsDataURL(file);
  });
}
