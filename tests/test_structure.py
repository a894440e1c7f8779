"""Rules for the source that import-linter's layers do not cover."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import fairtrial


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("fairtrial", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 100


def test_each_type_name_has_one_meaning():
    package, homes = Path(fairtrial.__file__).parent, defaultdict(list)
    for file in package.rglob("*.py"):
        for statement in ast.parse(file.read_text()).body:
            name = ""
            if isinstance(statement, ast.ClassDef):
                name = statement.name
            elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                name = statement.targets[0].id
            if name[:1].isupper() and not name.isupper():
                homes[name].append(str(file.relative_to(package)))
    assert homes["Study"] == [str(Path("api/study.py"))]
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
