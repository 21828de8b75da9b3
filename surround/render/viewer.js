// Drives one viewer. The template gives it `root`, `parts`, `seconds`, `ego` and `images`.
const find = (selector) => root.querySelector(selector);
const [slider, source, play] = ["[type=range]", "select", "button"].map(find);
let k3d, timer;
let followed = 0;

function show() {
  const frame = slider.valueAsNumber;
  find("output").value = `${seconds[frame].toFixed(1)} s`;
  if (images.length) find("img").src = images[frame];
  if (!k3d) return;

  const world = k3d.getWorld();
  const unticked = root.querySelectorAll("[type=checkbox]:not(:checked)");
  const hidden = new Set(Array.from(unticked, (box) => Number(box.value)));
  for (const { id, layer, label, poses } of parts) {
    const object = world.ObjectsById[id];
    const isThere = !poses || frame in poses;
    object.visible = isThere && layer === source.selectedIndex && !hidden.has(label);
    if (poses && isThere) {
      object.matrix.fromArray(poses[frame]).decompose(object.position, object.quaternion, object.scale);
      object.updateMatrixWorld(true);
    }
  }
  if (frame !== followed) {
    const step = ego[frame].map((value, axis) => value - ego[followed][axis]);
    const camera = world.controls.getCameraArray();
    k3d.setCamera(camera.map((value, i) => (i < 6 ? value + step[i % 3] : value)));
    followed = frame;
  }
  k3d.render(true);
}

function advance() {
  slider.value = (slider.valueAsNumber + 1) % seconds.length;
  show();
}

find("iframe").addEventListener("ready", (event) => {
  k3d = root.k3d = event.detail;
  show();
});
root.addEventListener("input", show);
play?.addEventListener("click", () => {
  const gap = (1000 * seconds.at(-1)) / (seconds.length - 1);
  timer = timer ? clearInterval(timer) : setInterval(advance, gap);
  play.textContent = timer ? "Pause" : "Play";
});
show();
