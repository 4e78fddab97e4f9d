"""Imports point one way, and packages keep to each other's public members."""

import ast
from collections import defaultdict
from pathlib import Path

import streamgp

ROOT = Path(streamgp.__file__).parent
# A package may import those in earlier rows, and those before it in its own.
LAYERS = [
    ["errors", "notices", "optional", "writing", "kernel_cache", "compiled", "threads"],
    ["fields", "linalg", "kernels", "signals", "options"],
    ["records"],
    ["dependence", "exact", "models"],
    ["selection"],
    ["control", "online"],
    ["summary", "storage", "monitoring", "identifier"],
    ["benchmarks", "distributed", "export", "report", "river", "sklearn"],
    ["cli", "__main__", "__init__"],
]
RANKS = {name: rank for rank, name in enumerate(name for layer in LAYERS for name in layer)}
FAMILY_BLIND = {"control", "distributed", "export", "identifier", "report", "summary"}
SHARED_MODELS = {"ensemble", "expressions", "interface", "steady", "stepwise", "weights"}
SHARED_MODELS |= {"core", "disturbance", "gaps"}
LAG_GP_MEMBERS = {"posteriors", "simulator", "structure", "active", "reference"}
NUMBA_CACHE = {"compiled", "kernel_cache"}  # Numba has no public way to replace its cache
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make"}


def nodes():
    """Each node of the source, with its package and its file."""
    for path in sorted(ROOT.rglob("*.py")):
        file = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield file.parts[0].removesuffix(".py"), str(file), node


def imports():
    """Each name imported from streamgp, as the parts after "streamgp"."""
    for package, file, node in nodes():
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            for alias in node.names:
                first, *parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if first == "streamgp" and parts and parts[0] not in ("__version__", package):
                    yield package, file, parts


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE


def test_imports_point_down():
    upward = [(file, parts) for own, file, parts in imports() if RANKS[parts[0]] > RANKS[own]]
    assert not upward


def test_no_package_touches_the_private_members_of_another():
    defined, used = defaultdict(set), []
    for package, file, node in nodes():
        if isinstance(node, ast.FunctionDef):
            defined[package].add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined[package].add(node.id)
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
                defined[package].add(node.attr)
            if package not in NUMBA_CACHE:
                used.append((package, file, node.attr))
    assert not [(file, name) for package, file, name in used if name not in defined[package]]
    assert not [(file, parts) for _, file, parts in imports() if any(map(is_private, parts))]


def test_the_users_of_a_model_know_no_family():
    for package, file, parts in imports():
        if package in FAMILY_BLIND:
            assert parts[0] != "selection", file
            assert parts[0] != "models" or parts[1] in SHARED_MODELS, file
    for package, file, node in nodes():
        if package in FAMILY_BLIND and isinstance(node, ast.Attribute):
            assert node.attr not in LAG_GP_MEMBERS, file
