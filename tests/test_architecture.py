import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import playout

SOURCE = Path(playout.__file__).parent
# Imports point down this list. The command line is a client of the Python interface.
LAYERS = [
    "__main__", "cli", "__init__", "gym", "tuning", "results", "api", "bandit", "demos", "apps",
    "reporting", "exporting", "checking", "auditing", "lm", "games",
    "agents", "control", "envs", "exact", "runs", "maths", "errors",
]  # fmt: skip
FILES = {
    ".".join(file.relative_to(SOURCE).with_suffix("").parts): file for file in SOURCE.rglob("*.py")
}


def imports(file):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(file):
    for name in imports(file):
        if name.startswith("playout.") and name != "playout.__version__":
            name = name.removeprefix("playout.")
            parent = name.rpartition(".")[0]
            yield next(
                m for m in (name, f"{name}.__init__", parent, f"{parent}.__init__") if m in FILES
            )


def layer(module):
    return LAYERS.index(module.split(".")[0])


def test_imports_point_down():
    pairs = [(module, used) for module, file in FILES.items() for used in own_imports(file)]
    assert len(pairs) > 50
    assert [(module, used) for module, used in pairs if layer(used) < layer(module)] == []


def test_no_circles():
    graph = {module: set(own_imports(file)) for module, file in FILES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_the_loop_and_the_maths_know_no_framework():
    for module, file in FILES.items():
        if layer(module) >= LAYERS.index("runs"):
            assert not {name.split(".")[0] for name in imports(file)} & {"jax", "torch"}, module


def test_language_models_never_import_jax():
    for module, file in FILES.items():
        if module.startswith("lm."):
            assert {used.split(".")[0] for used in own_imports(file)} <= {
                "lm",
                "runs",
                "maths",
                "errors",
            }


def test_the_command_and_workers_start_without_a_framework():
    program = (
        "import sys, playout, playout.cli.train, playout.envs.workers;"
        "sys.exit('jax' in sys.modules or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
