import ast
from graphlib import TopologicalSorter

from support import ROOT


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those only for type checking, count too."""
    files = {
        ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path
        for top in ("engine", "tui")
        for path in (ROOT / top).rglob("*.py")
    }
    imports = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                submodule = f"{node.module}.{alias.name}"
                imports[name].add(submodule if submodule in files else node.module)
    assert len(imports["unspool.workspace.workspace"]) > 5
    TopologicalSorter(imports).prepare()  # Raises CycleError, which lists the modules.
