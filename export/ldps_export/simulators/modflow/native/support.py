"""The packages, options and observations that the flow solver implements. All else is rejected."""

from collections.abc import Iterable

from ldps_engine.model.flow import Quantity

from ...base import UnsupportedFlow
from ..obs_files import Observation
from ..snapshot import SIMULATION_NAME_FILE
from ..syntax import parse_block
from .source import FlowSource

_OUTPUT_OPTIONS = "print_input print_flows save_flows export_array_ascii"
_GRID_OPTIONS = "length_units nogrb grb6 xorigin yorigin angrot crs"
_BOUNDARY_OPTIONS = "auxiliary aux auxmultname boundnames ts6 obs6 maxbound readarraygrid"
_AREAL_OPTIONS = f"{_BOUNDARY_OPTIONS} readasarrays tas6 fixed_cell"
# The keywords of OPTIONS and DIMENSIONS, beside `_OUTPUT_OPTIONS`, by package type.
_OPTIONS = {
    "dis": f"{_GRID_OPTIONS} nlay nrow ncol",
    "disv": f"{_GRID_OPTIONS} nlay ncpl nvert",
    "disu": f"{_GRID_OPTIONS} nodes nja nvert vertical_offset_tolerance",
    "ic": "",
    "npf": "alternative_cell_averaging k22overk k33overk save_specific_discharge save_saturation",
    "sto": "storagecoefficient ss_confined_only",
    "hfb": "maxhfb",
    "chd": _BOUNDARY_OPTIONS,
    "wel": f"{_BOUNDARY_OPTIONS} auto_flow_reduce auto_flow_reduce_csv",
    "riv": _BOUNDARY_OPTIONS,
    "ghb": _BOUNDARY_OPTIONS,
    "drn": f"{_BOUNDARY_OPTIONS} auxdepthname",
    "rch": _AREAL_OPTIONS,
    "evt": f"{_AREAL_OPTIONS} nseg",
    "sfr": "auxiliary aux boundnames ts6 obs6 nreaches print_stage stage budget budgetcsv "
    "package_convergence maximum_picard_iterations maximum_iterations maximum_depth_change "
    "unit_conversion length_conversion time_conversion",
}
_MODEL_OPTIONS = f"{_OUTPUT_OPTIONS} list newton"
_REPLACED_TYPES = "oc", "obs"  # runs have their own
_ONE_WAY_EXCHANGES = "GWF6-GWT6", "GWF6-GWE6", "GWF6-PRT6"
_MODEL_OBSERVATIONS = "HEAD", "DRAWDOWN", "FLOW-JA-FACE"

# The quantity of each type of SFR's observations, and its sign.
STREAM_OBSERVATIONS: dict[str, tuple[Quantity, float]] = {
    "SFR": ("boundary_flow", 1),
    "INFLOW": ("reach_inflow", 1),
    "UPSTREAM-FLOW": ("reach_inflow", 1),
    "DOWNSTREAM-FLOW": ("reach_outflow", -1),
    "OUTFLOW": ("reach_outflow", -1),  # of the reaches that have one downstream
    "EXT-OUTFLOW": ("reach_outflow", -1),  # of the others
}


def reject_feature(feature: str) -> UnsupportedFlow:
    return UnsupportedFlow(f"the flow solver does not support {feature}")


def check_simulation(source: FlowSource) -> None:
    """Raise `UnsupportedFlow` for the first input of the flow model that is not implemented."""
    model = source.model
    for exchange in parse_block(source.snapshot.expand_includes(SIMULATION_NAME_FILE), "EXCHANGES"):
        if model.name.upper() in exchange.words[2:4] and exchange.keyword not in _ONE_WAY_EXCHANGES:
            raise reject_feature(f"the exchange {exchange.keyword}")
    if source.timing.adaptive_periods:
        raise reject_feature("adaptive time steps (ATS)")
    for package in model.packages:
        if package.type not in (*_OPTIONS, *_REPLACED_TYPES):
            raise reject_feature(f"the package {package.type.upper()}")
    options = [option.keyword.lower() for option in parse_block(model.name_text, "OPTIONS")]
    _check_options(options, _MODEL_OPTIONS, "the name file")
    for package in source.list_packages(*_OPTIONS):
        supported = f"{_OUTPUT_OPTIONS} {_OPTIONS[package.type]}"
        _check_options(package.settings, supported, package.type.upper())


def check_observation(observation: Observation, source: FlowSource) -> None:
    subject = f"the observation '{observation.name}'"
    if observation.owner_file != source.name_file:
        raise reject_feature(f"{subject}, which is of another model or of an exchange")
    supported: tuple[str, ...] = _MODEL_OBSERVATIONS
    if observation.is_of_package:
        package_type = source.find_package(observation).type.upper()
        supported = tuple(STREAM_OBSERVATIONS) if package_type == "SFR" else (package_type,)
    if observation.type not in supported:
        raise reject_feature(f"{subject} of the type {observation.type}")


def _check_options(options: Iterable[str], supported: str, subject: str) -> None:
    for option in options:
        if option not in supported.split():
            raise reject_feature(f"the option {option.upper()} of {subject}")
