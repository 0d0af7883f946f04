"""The multipliers of a MODFLOW scenario, whose input may differ from the site's."""

from dataclasses import replace

from msgspec import structs

from ldps_engine.errors import InputError

from ..simulators.modflow.multipliers import DEFAULT_RECHARGE
from ..simulators.modflow.multipliers.builder import RECHARGE, MissingPackageError, NoEffectError
from ..simulators.parameters import ParameterSection
from ..site_simulator import SiteFile

_FIXED_RECHARGE = ParameterSection(sd_ln=0)


def declare_recharge(site: SiteFile) -> SiteFile:
    """Return `site` with the default multiplier on recharge if, and only if, the result has it.

    Otherwise the scenario's own packages would determine that default.
    """
    if RECHARGE in map(str.lower, site.parameters):
        return site
    is_inverted = any(item.name == RECHARGE for item in site.matcher.manifest.parameters)
    section = DEFAULT_RECHARGE if is_inverted else _FIXED_RECHARGE
    return replace(site, parameters={RECHARGE: section, **site.parameters})


def remove_unused_parameter(site: SiteFile, error: InputError) -> SiteFile | None:
    """Return `site` without the parameter whose input `error` found to be 0; else None.

    Raises `InputError` if `error` is about a missing package, which may have been renamed.
    """
    cause: BaseException = error
    while isinstance(cause.__cause__, InputError):
        cause = cause.__cause__
    if isinstance(cause, MissingPackageError):
        raise InputError(
            f"{error}. A scenario must keep each package that a parameter multiplies: to turn one "
            "off, set its values to 0"
        ) from error
    if not isinstance(cause, NoEffectError):
        return None
    name, manifest = cause.parameter_name, site.matcher.manifest
    sections = {key: section for key, section in site.parameters.items() if key != name}
    parameters = tuple(item for item in manifest.parameters if item.name != name)
    matcher = replace(site.matcher, manifest=structs.replace(manifest, parameters=parameters))
    return declare_recharge(replace(site, parameters=sections, matcher=matcher))
