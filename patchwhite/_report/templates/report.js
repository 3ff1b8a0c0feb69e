const byId = (id) => document.getElementById(id);
const all = (selector) => document.querySelectorAll(selector);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

for (const button of all("[data-copy]")) {
  button.onclick = async () => {
    const text = byId(button.dataset.copy);
    getSelection().selectAllChildren(text);
    // Browsers keep the clipboard from pages on plain HTTP.
    const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}

function showView() {
  const view = views[byId("cut-slider").value][byId("epsilon-slider").value];
  byId("view").src = view.src;
  for (const name of ["k", "share", "epsilon"]) byId(name).textContent = view[name];
  byId("flags").textContent = commandStart + view.end;
  byId("cut-slider").setAttribute("aria-valuetext", `${view.k} components, ${view.share} of the variance`);
  byId("epsilon-slider").setAttribute("aria-valuetext", view.epsilon);
}

// Each value gets the same whole number of screen pixels, as many as fit.
const zoomWithin = (room, size) => Math.max(1, Math.floor((room * devicePixelRatio) / size));

function zoomGrids() {
  for (const image of all("figure img.grid")) {
    const width = Number(image.getAttribute("width"));
    const zoom = zoomWithin(Math.min(image.closest("figure").clientWidth, 560), width);
    image.style.width = `${(width * zoom) / devicePixelRatio}px`;
  }
}

// The tile under the pointer and its panel, if any. Places and sizes are [down, across].
function tileAt(sheet, image, event) {
  const box = image.getBoundingClientRect();
  const point = [event.clientY - box.top, event.clientX - box.left].map((each) => (each * sheet.width) / box.width);
  for (const [panel, corner] of sheet.corners.entries()) {
    const cell = (axis) => Math.floor((point[axis] - corner[axis] - sheet.gap / 2) / (sheet.tile[axis] + sheet.gap));
    const tile = cell(0) * sheet.columns + cell(1);
    if (cell(1) >= 0 && cell(1) < sheet.columns && tile >= 0 && tile < sheet.n_tiles) return { tile, panel };
  }
}

function noteOf(sheet, { tile, panel }) {
  return (sheet.notes[tile] ?? `Tile ${tile + 1}`) + (sheet.corners.length > 1 ? `; band ${panel + 1}` : "");
}

function noteAt(sheet, image, event) {
  const at = tileAt(sheet, image, event);
  return at ? noteOf(sheet, at) : "";
}

const closeUp = {};

function showCloseUp(changes) {
  const { sheet, tile, panel, zoom } = Object.assign(closeUp, changes);
  const pixels = (length) => `${(length * zoom) / devicePixelRatio}px`;
  const cell = [Math.floor(tile / sheet.columns), tile % sheet.columns];
  const start = (axis) => pixels(sheet.corners[panel][axis] + sheet.gap + cell[axis] * (sheet.tile[axis] + sheet.gap));
  const [height, width] = sheet.tile.map(pixels);
  Object.assign(byId("cursor").style, { top: start(0), left: start(1), height, width });
  byId("large").style.width = pixels(sheet.width);
  byId("zoom").textContent = `${zoom}×`;
  byId("note").textContent = noteOf(sheet, closeUp);
}

function openCloseUp(sheet, image, at) {
  const larger = Math.round((image.width * devicePixelRatio) / sheet.width) + 1;
  Object.assign(byId("large"), { src: image.src, alt: image.alt });
  byId("close-up-title").textContent = image.alt;
  byId("close-up").showModal();
  const { clientWidth, clientHeight } = byId("stage");
  const fitting = Math.min(zoomWithin(clientWidth, sheet.width), zoomWithin(clientHeight - 40, sheet.height)); // less the note
  moveCloseUp({ sheet, tile: 0, panel: 0, zoom: Math.max(fitting, larger), ...at });
}

function moveCloseUp(changes) {
  showCloseUp(changes);
  byId("cursor").scrollIntoView({ block: "nearest", inline: "nearest" });
}

const zoomBy = (step) => moveCloseUp({ zoom: clamp(closeUp.zoom + step, 1, 200) });

function onKey(event) {
  const { columns, n_tiles } = closeUp.sheet;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -n_tiles, End: n_tiles }[event.key];
  const zoom = { "+": 1, "=": 1, "-": -1 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey || !(step || zoom)) return;
  event.preventDefault();
  if (zoom) zoomBy(zoom);
  else moveCloseUp({ tile: clamp(closeUp.tile + step, 0, n_tiles - 1) });
}

function play(playing) {
  for (const image of all("[data-moving]")) {
    image.dataset.still ??= image.src;
    image.src = playing ? image.dataset.moving : image.dataset.still;
  }
  byId("play").textContent = playing ? "Pause" : "Play";
  byId("play").onclick = () => play(!playing);
}

for (const button of all(".sheet")) {
  const sheet = JSON.parse(button.dataset.sheet);
  const image = button.firstElementChild;
  button.onclick = (event) => openCloseUp(sheet, image, event.detail ? tileAt(sheet, image, event) : {});
  button.onpointermove = (event) => (button.title = noteAt(sheet, image, event));
}

if (byId("explorer")) {
  // Only a click or a key chooses a tile, so the pointer can cross the others on its way to a button.
  byId("large").onclick = (event) => showCloseUp(tileAt(closeUp.sheet, event.target, event));
  byId("large").onpointermove = (event) => (event.target.title = noteAt(closeUp.sheet, event.target, event));
  byId("zoom-in").onclick = () => zoomBy(1);
  byId("zoom-out").onclick = () => zoomBy(-1);
  byId("close-up").onkeydown = onKey;
  byId("explorer").oninput = showView;
  addEventListener("pageshow", showView); // after Back, the browser may put the sliders where they were
  addEventListener("resize", zoomGrids);
  showView();
  zoomGrids();
}
if (byId("play")) play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
