"""No Python module is in an import cycle, counting imports in functions and for type checking."""

import graphlib

import grimp
import pytest


def list_imported_modules(graph, importer):
    """Omit `from . import _runtime`, which grimp records as an import of the package."""
    return {
        imported
        for imported in graph.find_modules_directly_imported_by(importer)
        for detail in graph.get_import_details(importer=importer, imported=imported)
        if not detail["line_contents"].endswith("import _runtime")
    }


@pytest.mark.parametrize("package", ["ldps_engine", "ldps_export"])
def test_modules_form_no_import_cycle(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: list_imported_modules(graph, module) for module in graph.modules}
    assert len(imports) > 20
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError
