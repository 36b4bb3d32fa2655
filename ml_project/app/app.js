// The page holds the files and their answers; the server keeps nothing.
const byId = (id) => document.getElementById(id);
const limit = JSON.parse(byId("drop").dataset.limit);
const headers = { "Content-Type": "application/json", "X-Model": byId("drop").dataset.model };
const MIN_BOX = 6; // Screen pixels. A shorter drag is a click.
const CHANGED = "The form has changed. Press Score.";
const scans = new Set();
let queue = Promise.resolve();

// One request at a time, so that answers arrive in order and a folder of scans is not held in memory at once.
function later(work) {
  queue = queue.then(work).then(
    () => show(byId("trouble"), ""),
    (error) => show(byId("trouble"), error.message),
  );
}

function show(element, message) {
  element.textContent = message;
  element.hidden = !message;
}

async function post(path, body) {
  const request = { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The app does not answer. Start `bus app` again.");
  });
  const answer = await response.json().catch(() => ({ error: "The app failed. Its terminal says why." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("This is a folder, or cannot be read. Choose the scans themselves."));
    reader.readAsDataURL(file);
  });
}

async function summarise() {
  const summary = await post("/summary", [...scans].map((scan) => scan.row()));
  byId("lesions").innerHTML = summary.lesions;
  byId("results").hidden = !scans.size;
  return summary;
}

class Scan {
  answer = null;
  box = null;
  region = null;
  edits = 0;

  constructor(file) {
    this.file = file;
    this.card = byId("scan").content.firstElementChild.cloneNode(true);
    this.part("h2").textContent = file.name;
    this.on(".remove", "click", () => this.remove());
    this.on(".lesion", "change", () => later(summarise));
    this.on(".inputs", "submit", () => this.score(this.box));
    this.on(".inputs", "input", (event) => this.forget(event.target));
    this.on(".draw", "click", () => this.arm(!this.isArmed()));
    this.on(".unbox", "click", () => {
      this.part("summary").focus();
      this.score(null);
    });
    this.on(".corners", "submit", () => this.score(this.parts(".corners input").map((input) => input.valueAsNumber)));
    this.part(".boxable")?.addEventListener("pointerdown", (event) => this.drag(event));
  }

  part = (selector) => this.card.querySelector(selector);
  parts = (selector) => [...this.card.querySelectorAll(selector)];
  isArmed = () => this.part(".draw").ariaPressed === "true";
  arm = (armed) => (this.part(".draw").ariaPressed = String(armed));

  on(selector, type, listener) {
    this.part(selector)?.addEventListener(type, (event) => {
      event.preventDefault();
      listener(event);
    });
  }

  row() {
    const error = this.part(".error").textContent;
    return { file: this.file.name, lesion: this.part(".lesion").value, box: this.box?.join() ?? "", answer: this.answer, error };
  }

  remove() {
    scans.delete(this);
    this.card.remove();
    byId("choose").focus();
    later(summarise);
  }

  ask() {
    this.part(".text").replaceChildren();
    show(this.part(".error"), "This model needs more than the scan. Fill in the form, then press Score.");
  }

  // A score belongs to the values and the mask that it was made from.
  forget(input) {
    this.edits += 1;
    if (input.matches(".mask")) this.part(".outlined")?.remove();
    if (!this.answer) return;
    this.answer = null;
    this.part(".text").replaceChildren();
    this.part(".scored").hidden = true;
    show(this.part(".error"), CHANGED);
    byId("lesions").replaceChildren();
    later(summarise);
  }

  // After an error, the last answer and its box stay.
  score(box) {
    this.card.ariaBusy = "true";
    later(async () => {
      try {
        const edits = this.edits;
        const result = await post("/score", await this.upload(box));
        if (edits !== this.edits) throw new Error(CHANGED);
        Object.assign(this, { answer: result.answer, region: result.region, box });
        this.part("figure").innerHTML = result.picture;
        this.part(".text").innerHTML = result.text;
        show(this.part(".error"), "");
      } catch (error) {
        if (!this.answer) this.part(".text").replaceChildren();
        show(this.part(".error"), this.answer ? `${error.message} The earlier answer is still shown.` : error.message);
      }
      this.part("figure").hidden = this.part(".scored").hidden = !this.answer;
      if (this.part(".boxed")) this.part(".boxed").hidden = !this.box;
      this.parts(".corners input").forEach((input, index) => (input.value = this.box?.[index] ?? ""));
      this.draw(this.box);
      await summarise().finally(() => (this.card.ariaBusy = "false"));
    });
  }

  async upload(box) {
    const mask = this.part(".mask")?.files[0];
    if (this.file.size + (mask?.size ?? 0) > limit.bytes) throw new Error(limit.message);
    const columns = Object.fromEntries(this.parts(".column").map((input) => [input.dataset.name, input.value]));
    return { scan: await base64(this.file), mask: mask && (await base64(mask)), box, columns };
  }

  // A box is in pixels of the whole file. The picture shows its `region`, perhaps stretched.
  fileToPicture() {
    const { width, height } = this.part(".scan").viewBox.baseVal;
    const [x0, y0, x1, y1] = this.region;
    return new DOMMatrix().scale(width / (x1 - x0), height / (y1 - y0)).translate(-x0, -y0);
  }

  draw(box) {
    this.part(".box")?.remove();
    if (!box) return;
    const picture = this.part(".scan");
    const shape = picture.appendChild(document.createElementNS(picture.namespaceURI, "rect"));
    const place = { x: box[0], y: box[1], width: box[2] - box[0], height: box[3] - box[1], transform: this.fileToPicture() };
    for (const [name, value] of Object.entries({ class: "box", ...place })) shape.setAttribute(name, value);
  }

  // A finger or a pen on the picture scrolls the page, unless the user has asked to draw.
  drag(start) {
    if (start.button || (start.pointerType !== "mouse" && !this.isArmed())) return;
    start.preventDefault();
    const picture = this.part(".scan");
    const [left, top, right, bottom] = this.region;
    const pixel = (event) => {
      const shown = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
      const { x, y } = shown.matrixTransform(this.fileToPicture().inverse());
      const within = (value, low, high) => Math.round(Math.min(Math.max(value, low), high));
      return [within(x, left, right), within(y, top, bottom)];
    };
    const [x0, y0] = pixel(start);
    const boxTo = (event) => {
      const [x, y] = pixel(event);
      return [Math.min(x0, x), Math.min(y0, y), Math.max(x0, x), Math.max(y0, y)];
    };
    picture.setPointerCapture(start.pointerId);
    picture.onpointermove = (event) => this.draw(boxTo(event));
    picture.onpointerup = picture.onpointercancel = (event) => {
      picture.onpointermove = picture.onpointerup = picture.onpointercancel = null;
      const moved = Math.min(Math.abs(event.clientX - start.clientX), Math.abs(event.clientY - start.clientY));
      if (event.type !== "pointerup" || moved < MIN_BOX) return this.draw(this.box);
      this.arm(false);
      this.score(boxTo(event));
    };
  }
}

function add(files) {
  for (const file of files) {
    const scan = new Scan(file);
    scans.add(scan);
    byId("scans").append(scan.card);
    byId("results").hidden = false;
    if (scan.part(".inputs")) scan.ask();
    else scan.score(null);
  }
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = (event) => {
  add(event.target.files);
  event.target.value = "";
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};
byId("together").onclick = () => {
  for (const scan of scans) scan.part(".lesion").value = "A";
  later(summarise);
};
byId("download").onclick = () =>
  later(async () => {
    const href = URL.createObjectURL(new Blob([(await summarise()).csv], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "scores.csv" }).click();
  });
