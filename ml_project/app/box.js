// A box is in pixels of the whole file. The picture, an SVG element, shows the file's `region`, perhaps stretched.
const MIN_DRAG = 6; // Screen pixels. A shorter drag is a click.

function fileToPicture(picture, [x0, y0, x1, y1]) {
  const { width, height } = picture.viewBox.baseVal;
  return new DOMMatrix().scale(width / (x1 - x0), height / (y1 - y0)).translate(-x0, -y0);
}

export function drawBox(picture, region, box) {
  picture.querySelector(".box")?.remove();
  if (!box) return;
  const shape = picture.appendChild(document.createElementNS(picture.namespaceURI, "rect"));
  const place = { x: box[0], y: box[1], width: box[2] - box[0], height: box[3] - box[1], transform: fileToPicture(picture, region) };
  for (const [name, value] of Object.entries({ class: "box", ...place })) shape.setAttribute(name, value);
}

// Follows the pointer from `start`. It gives the box, or null for a click.
export function dragBox(picture, region, start) {
  const [left, top, right, bottom] = region;
  const pixel = (event) => {
    const shown = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    const { x, y } = shown.matrixTransform(fileToPicture(picture, region).inverse());
    const within = (value, low, high) => Math.round(Math.min(Math.max(value, low), high));
    return [within(x, left, right), within(y, top, bottom)];
  };
  const [x0, y0] = pixel(start);
  const boxTo = (event) => {
    const [x, y] = pixel(event);
    return [Math.min(x0, x), Math.min(y0, y), Math.max(x0, x), Math.max(y0, y)];
  };
  picture.setPointerCapture(start.pointerId);
  picture.onpointermove = (event) => drawBox(picture, region, boxTo(event));
  return new Promise((resolve) => {
    picture.onpointerup = picture.onpointercancel = (event) => {
      picture.onpointermove = picture.onpointerup = picture.onpointercancel = null;
      const moved = Math.min(Math.abs(event.clientX - start.clientX), Math.abs(event.clientY - start.clientY));
      resolve(event.type === "pointerup" && moved >= MIN_DRAG ? boxTo(event) : null);
    };
  });
}
