"""Identifies the files that this package writes by their content, whatever their names."""

import mmap
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

FileKind = Literal[
    "result",
    "model",
    "figure",
    "plan",
    "graph",
    "pest",
    "geotiff",
    "vtk",
    "verification",
    "report",
    "forecast",
    "data_worth",
]

# In the metadata of the image formats to which Matplotlib does not add its own name.
FIGURE_MARKER = "Matplotlib figure from ldps-engine"
GEOTIFF_MARKER = "GeoTIFF from ldps-engine"
VTK_MARKER = "VTK file from ldps-engine"

_FIGURE_WIDTH_PIXELS, _FIGURE_DPI = 1800, 150  # of a JPEG or TIFF figure that has no marker
_TIFF_MAGIC = rb"II[*+]\0|MM\0[*+]"


class _Signature(NamedTuple):
    description: str
    matches: Callable[[Path], bool]


def has_kind(path: Path, kind: FileKind) -> bool:
    """Whether the regular, non-empty file `path` is an intact file of `kind`."""
    try:
        return _SIGNATURES[kind].matches(path)
    except (OSError, ValueError, zipfile.BadZipFile):
        return False


def describe_kind(kind: FileKind) -> str:
    """Return a noun phrase for `kind`, for use in messages."""
    return _SIGNATURES[kind].description


def _make_matcher(prefix: bytes, marker: bytes = b"") -> Callable[[Path], bool]:
    """Return a predicate: a file starts with the regex `prefix` and contains the regex `marker`."""

    def is_match(path: Path) -> bool:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return bool(re.match(prefix, data)) and bool(re.search(marker, data))

    return is_match


def _make_netcdf_matcher(*variables: str) -> Callable[[Path], bool]:
    """Return a predicate: this package wrote a NetCDF-4 file, and it has all `variables`."""

    def is_match(path: Path) -> bool:
        import h5py

        # An open file makes HDF5 take no lock, which network file systems often reject.
        with path.open("rb") as file, h5py.File(file, "r") as root:
            return set(variables) <= set(root) and "ldps-engine" in str(root.attrs.get("source"))

    return is_match


def _is_figure(path: Path) -> bool:
    has_marker = _make_matcher(
        rb"\x89PNG|%PDF|%!PS|<\?xml|\xff\xd8\xff|" + _TIFF_MAGIC,
        rb"Matplotlib (v|version ?)\d|" + FIGURE_MARKER.encode(),
    )
    return has_marker(path) or _is_unmarked_figure(path)


def _is_unmarked_figure(path: Path) -> bool:
    """Whether `path` has the geometry of the JPEG and TIFF figures of earlier versions."""
    from PIL import ExifTags, Image

    try:
        with Image.open(path, formats=("JPEG", "TIFF")) as image:
            has_dpi = image.info.get("dpi") == (_FIGURE_DPI, _FIGURE_DPI)
            has_software = ExifTags.Base.Software in image.getexif()  # as from a scanner or a GIS
            return has_dpi and image.width == _FIGURE_WIDTH_PIXELS and not has_software
    except Image.DecompressionBombError:
        return False


def _is_model(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    has_forward_model = not names.isdisjoint({"surrogate.onnx", "flow.msgpack"})
    return has_forward_model and {"manifest.json", "denoiser.onnx"} <= names


_SIGNATURES: dict[FileKind, _Signature] = {
    "result": _Signature(
        "a result of ldps invert", _make_netcdf_matcher("log_k", "predicted", "observed")
    ),
    "forecast": _Signature("a result of ldps forecast", _make_netcdf_matcher("run_status")),
    "data_worth": _Signature(
        "a table from ldps data-worth", _make_matcher(rb"rank,name,[^\n]*,variance_reduction\b")
    ),
    "model": _Signature("a model file", _is_model),
    "figure": _Signature("a figure", _is_figure),
    "plan": _Signature("a compiled plan", _make_matcher(rb"LDPSPLAN ")),
    # Protocol Buffers fields 1 and 2 of an ONNX model: ir_version, and the producer_name "ldps".
    "graph": _Signature(
        "a graph from ldps compile", _make_matcher(rb"\x08[\x00-\x7f]\x12\x04ldps")
    ),
    "pest": _Signature(
        "a PEST++ ensemble from ldps export",
        _make_matcher(rb"real_name,[^\n]*\n\d+,\d\.\d{7}e[+-]\d+[,\n]"),
    ),
    "geotiff": _Signature(
        "a GeoTIFF from ldps export", _make_matcher(_TIFF_MAGIC, GEOTIFF_MARKER.encode())
    ),
    "vtk": _Signature(
        "a VTK file from ldps export",
        _make_matcher(rb"<\?xml[^\n]*\n<VTKFile [^\n]*" + VTK_MARKER.encode()),
    ),
    "report": _Signature(
        "a training report", _make_matcher(rb"[^\n]*: (fit to use|not fit to use|not judged)")
    ),
    "verification": _Signature(
        "a table from ldps verify", _make_matcher(rb"name,[^\n]*,simulator_residual\b")
    ),
}
