const byId = (id) => document.getElementById(id);

function showView() {
  const view = views[byId("cut-slider").value][byId("epsilon-slider").value];
  byId("view").src = view.src;
  for (const name of ["k", "share", "epsilon", "flags"]) byId(name).textContent = view[name];
}

// Each value gets the same whole number of screen pixels, as many as fit.
function zoomGrids() {
  for (const image of document.querySelectorAll("img.grid")) {
    const width = Number(image.getAttribute("width"));
    const room = Math.min(image.parentElement.clientWidth, 560) * devicePixelRatio;
    image.style.width = `${(width * Math.max(1, Math.floor(room / width))) / devicePixelRatio}px`;
  }
}

byId("explorer").addEventListener("input", showView);
addEventListener("resize", zoomGrids);
showView();
zoomGrids();
