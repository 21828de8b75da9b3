"""One picture of a frame: a column for each source, with a panel for each way to look at it."""

from collections.abc import Collection, Mapping

from PIL import Image

from surround.data.frame import Frame
from surround.data.nuscenes import NuScenes
from surround.data.scan import Scan
from surround.mesh import Mesh
from surround.render.pictures import (
    View,
    draw_boxes,
    draw_scan,
    from_above,
    photograph,
    render_mesh,
    stack,
    titled,
    views_of,
)
from surround.render.plans import Plan, birds_eye, sdf_slices
from surround.sources import Annotated, Snapshot

PANELS = ("cameras", "3d", "bev", "sdf")
TILE_WIDTH = 400


def beside_truth(dataset: NuScenes, i: int, predicted: Snapshot) -> dict[str, Snapshot]:
    """The prediction, after the frame's labels and boxes if it has either."""
    truth = Annotated(exact=False).snapshot(dataset, i, dataset.boxes(i))
    has_truth = truth.occupancy is not None or truth.boxes is not None
    return ({"truth": truth} if has_truth else {}) | {"prediction": predicted}


def sheet(
    frame: Frame | None,
    snapshots: Mapping[str, Snapshot],
    panels: Collection[str] = PANELS,
    scan: Scan | None = None,
) -> Image.Image:
    """All columns show the last one's grid. The `scan` is drawn where there is no mesh."""
    views, grid = views_of(frame, TILE_WIDTH) if frame else [], [*snapshots.values()][-1].grid
    photos = [photograph(view) for view in views] if "cameras" in panels else []
    has_sdf = "sdf" in panels and any(each.distances is not None for each in snapshots.values())
    width = 3 * TILE_WIDTH
    plan, columns = Plan(grid, width // 2 if has_sdf and "bev" in panels else width * 2 // 3), []
    for title, snapshot in snapshots.items():
        tiles = [
            _overlay(view, photo, snapshot, scan)
            for view, photo in zip(views, photos, strict=False)
        ]
        rows = [tiles[start : start + 3] for start in range(0, len(tiles), 3)]
        if "3d" in panels:
            mesh = snapshot.mesh or Mesh.empty()
            rows.append([from_above(mesh, snapshot.boxes, grid, (width * 2 // 5, width))])
        rows.append([birds_eye(snapshot, plan, scan)] if "bev" in panels else [])
        if has_sdf and snapshot.distances is not None:
            rows[-1].append(sdf_slices(snapshot, plan))
        heading = titled(Image.new("RGB", (2 * TILE_WIDTH, 20), "white"), title)
        columns += [Image.new("RGB", (8, 1), "white"), stack([[heading], *filter(None, rows)])]
    return stack([columns[1:]])


def _overlay(view: View, photo: Image.Image, snapshot: Snapshot, scan: Scan | None) -> Image.Image:
    camera = view.camera
    if snapshot.mesh is not None:
        photo = titled(render_mesh(snapshot.mesh, camera, over=photo), camera.name)
    elif scan is not None:
        photo = draw_scan(photo, camera, scan)
    return photo if snapshot.boxes is None else draw_boxes(photo, camera, snapshot.boxes)
