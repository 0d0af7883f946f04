"""Turns `[parameters.NAME]` tables into the templates of the packages that they multiply."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import NpfArray

from ....core.toml_file import prefix_errors
from ...parameters import ParameterSection
from ..simulation import Simulation
from .array_reader import ArrayReader
from .arrays import ArrayWriter
from .lists import ListWriter
from .npf import build_npf_arrays
from .packages import Block, Package, list_models
from .scales import Scale, build_scale
from .selection import check_target, describe_packages, find_packages, has_layers
from .templates import Template, TemplateSet

RECHARGE = "recharge"  # the parameter whose `package` and `variable` have defaults


class NoEffectError(InputError):
    """The parameter `parameter_name` multiplies nothing but zeros."""

    def __init__(self, message: str, parameter_name: str = "") -> None:
        super().__init__(message)
        self.parameter_name = parameter_name


class MissingPackageError(InputError):
    """A parameter names a package that the simulation does not have."""


class Source:
    """A simulation's input."""

    def __init__(self, simulation: Simulation, reader: ArrayReader) -> None:
        self.simulation, self.reader = simulation, reader
        self.models = sorted(
            list_models(simulation.snapshot),
            key=lambda model: model.name_file != simulation.name_file,
        )
        self.flow_model = self.models[0]  # whose K is unknown


@dataclass
class ScaledInput:
    """The part of a simulation's input that has multipliers."""

    templates: list[Template] = field(default_factory=list)
    package_templates: dict[Package, Template] = field(default_factory=dict)
    npf_arrays: dict[str, NpfArray] = field(default_factory=dict)


class Builder:
    """Attributes `scales`, `targets` and `inputs` (one for each source) hold the result."""

    def __init__(self, sources: Sequence[Source], sections: Mapping[str, ParameterSection]) -> None:
        self._sources, self._templates = sources, TemplateSet()
        self.scales: list[Scale] = []
        # The scales of each package, by variable.
        self.targets: dict[Package, dict[str, list[Scale]]] = defaultdict(dict)
        for name, section in sections.items():
            with prefix_errors(f"`parameters.{name}`"):
                self._add_parameter(name, section)
        self.inputs = [self._write_source(source) for source in sources]
        for scale in self.scales:
            if not scale.has_effect:
                parameter = scale.parameter
                raise NoEffectError(
                    f"`parameters.{parameter.name}` would have no effect: {parameter.package} "
                    f"has no {parameter.variable.upper()} other than 0"
                    + " outside zone 0"
                    * (parameter.per == "zone"),
                    parameter.name,
                )

    def _add_parameter(self, name: str, section: ParameterSection) -> None:
        if not section.sd_ln and section.geometric_mean != 1:
            raise InputError(
                "`sd_ln = 0` keeps the simulation's values, so `geometric_mean` must be 1"
            )
        selector = section.package
        if name.lower() == RECHARGE:
            if not (section.sd_ln or section.package or section.variable):
                return
            selector = section.package or "rch6"
            section = structs.replace(
                section, package=section.package or "rch", variable=section.variable or RECHARGE
            )
        if not (selector and section.variable):
            raise InputError("a MODFLOW simulator needs its `package` and its `variable`")
        variable = section.variable.lower()
        packages = self._select_packages(selector, variable)
        if not section.sd_ln:
            return
        for package, source in packages.items():
            check_target(package, section, source.flow_model)
        scale = build_scale(
            name,
            section,
            sum(scale.parameter.size for scale in self.scales),
            self._sources[0].simulation.grid,
            max(source.simulation.timing.period_count for source in packages.values()),
            any(has_layers(package, variable) for package in packages),
        )
        self.scales.append(scale)
        for package in packages:
            self.targets[package].setdefault(variable, []).append(scale)

    def _select_packages(self, selector: str, variable: str) -> dict[Package, Source]:
        matches = {
            package: source
            for source in self._sources
            for package in find_packages(source.models, selector)
        }
        if not matches:
            raise MissingPackageError(
                f"the simulation has no package '{selector}'; it has "
                f"{describe_packages(self._sources[0].models)}"
            )
        packages = {p: source for p, source in matches.items() if variable in p.schema.variables}
        if not packages:
            names = dict.fromkeys(name for package in matches for name in package.schema.variables)
            raise InputError(
                f"{selector} has no real-valued variable '{variable}'; it has "
                f"{', '.join(names) or 'none'}"
            )
        return packages

    def _write_source(self, source: Source) -> ScaledInput:
        result, start = ScaledInput(), len(self._templates.templates)
        for package, scales in self.targets.items():
            if package.model not in source.models:
                continue
            names = [f"`parameters.{s.parameter.name}`" for group in scales.values() for s in group]
            with prefix_errors(f"{', '.join(names)}: the package {package.name}"):
                if package.model is source.flow_model and package.type == "npf":
                    result.npf_arrays = build_npf_arrays(package, scales, source.reader)
                else:
                    result.package_templates[package] = self._write_package(package, source)
        result.templates = self._templates.templates[start:]
        return result

    def _write_package(self, package: Package, source: Source) -> Template:
        scales, templates = self.targets[package], self._templates
        template = templates.create_template(package.declared_name.lower(), package.type)
        array_names = {array.name for array in package.schema.arrays}
        array_scales = {name: scales[name] for name in scales if name in array_names}
        list_scales = {name: scales[name] for name in scales if name not in array_names}
        array_writer = ArrayWriter(package, array_scales, templates, source.reader)
        list_writer = ListWriter(package, list_scales, templates)

        period_count = source.simulation.timing.period_count
        blocks = [block for block in package.blocks if block.period <= period_count]
        if any(scale.is_per_period for group in scales.values() for scale in group):
            writer = array_writer if "period" in array_writer.block_names else list_writer
            blocks = [block for block in blocks if not block.period]
            blocks += writer.repeat_periods(period_count)
        templates.check_capacity(sum(map(list_writer.estimate_bytes, blocks)))
        options = []
        for block in blocks:
            if block.name == "options":
                options += [b" ".join(row) for row in package.expand_rows(block)]
            elif block.name in array_writer.block_names:
                array_writer.write_block(block, template)
            else:
                list_writer.write_block(block, template)
        options += array_writer.options + list_writer.write_series()
        template.prepend(Block("options", b"", b"\n".join(options)).format())
        return template
