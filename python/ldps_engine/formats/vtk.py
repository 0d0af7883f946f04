"""VTK's XML format for unstructured grids (.vtu), which ParaView reads."""

import base64
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from numpy.typing import NDArray

from ..core.file_kinds import VTK_MARKER
from ..model.grids import Grid, Points
from .georeference import get_georeference

_POLYGON_TYPE = 7  # VTK_POLYGON
_LAYER_SPACING = 0.05  # as a fraction of the grid's longer side; a grid has no elevations
_TYPE_PREFIXES = {"f": "Float", "i": "Int", "u": "UInt"}


def encode_vtu(
    fields: Mapping[str, NDArray[np.floating]],
    grid: Grid,
    active: NDArray[np.bool_],
    tables: Mapping[str, NDArray[np.floating]],
    tags: Mapping[str, str],
) -> bytes:
    """Encode a horizontal polygon for each active cell, in map coordinates and MODFLOW's order.

    Args:
        fields: The cell data by name. An array of one layer applies to every layer.
        grid: The grid, which must have coordinates.
        active: Whether to write each cell, in `grid.shape`.
        tables: The field data by name, each (n,) or (n, components).
        tags: Further attributes of the root element.
    """
    layers, north_rows, columns = np.nonzero(active[:, ::-1])
    rows = grid.ny - 1 - north_rows
    cells = rows * grid.nx + columns
    levels = np.take(grid.mesh.levels, cells) if grid.mesh and grid.mesh.levels else layers
    vertices, cell_vertices = _build_vertices(grid)
    x, y = get_georeference(grid).convert_points(*vertices)
    corners = cell_vertices[cells]
    is_corner = corners >= 0
    point_keys, connectivity = np.unique(
        (levels[:, None] * len(x) + corners)[is_corner], return_inverse=True
    )
    point_levels, point_vertices = np.divmod(point_keys, len(x))
    z = -point_levels * _LAYER_SPACING * max(np.ptp(x), np.ptp(y))

    root = Element("VTKFile", type="UnstructuredGrid", version="1.0", source=VTK_MARKER)
    root.attrib |= {"byte_order": "LittleEndian", "header_type": "UInt64"}
    root.attrib |= {key: "".join(filter(str.isprintable, text)) for key, text in tags.items()}
    dataset = SubElement(root, "UnstructuredGrid")
    _add_arrays(dataset, "FieldData", tables)
    piece = SubElement(
        dataset, "Piece", NumberOfPoints=str(len(point_keys)), NumberOfCells=str(len(cells))
    )
    points = np.stack([x[point_vertices], y[point_vertices], z], axis=1)
    _add_arrays(piece, "Points", {"Points": points})
    topology = {
        "connectivity": connectivity,
        "offsets": is_corner.sum(axis=1).cumsum(),
        "types": np.full(len(cells), _POLYGON_TYPE, np.uint8),
    }
    _add_arrays(piece, "Cells", topology)
    cell_data: dict[str, NDArray[Any]] = {
        name: np.broadcast_to(field.reshape(-1, grid.ny, grid.nx), grid.shape)[
            layers, rows, columns
        ]
        for name, field in fields.items()
    }
    cell_data["layer"] = (levels + 1).astype(np.int32)
    cell_data["cell"] = (north_rows * grid.nx + columns + 1).astype(np.int32)
    _add_arrays(piece, "CellData", cell_data).set("Scalars", next(iter(cell_data)))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _build_vertices(grid: Grid) -> tuple[Points, NDArray[np.int64]]:
    """Return the vertices of a layer, and each cell's indices into them, padded with −1."""
    if mesh := grid.mesh:
        return (np.array(mesh.vertex_x), np.array(mesh.vertex_y)), mesh.pad_cell_vertices(-1)
    width = grid.nx + 1
    rows, columns = np.indices((grid.ny + 1, width))
    first_corners = (rows * width + columns)[:-1, :-1].reshape(-1, 1)
    offsets = np.array([0, 1, width + 1, width])
    return grid.to_world(columns.ravel(), rows.ravel()), first_corners + offsets


def _add_arrays(parent: Element, tag: str, arrays: Mapping[str, NDArray[Any]]) -> Element:
    """Append and return an element `tag` with a binary `DataArray` for each of `arrays`."""
    element = SubElement(parent, tag)
    for name, array in arrays.items():
        data_type = f"{_TYPE_PREFIXES[array.dtype.kind]}{8 * array.itemsize}"
        child = SubElement(element, "DataArray", type=data_type, Name=name, format="binary")
        child.set("NumberOfTuples", str(len(array)))
        if array.ndim > 1:
            child.set("NumberOfComponents", str(array.shape[1]))
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        child.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()
    return element
