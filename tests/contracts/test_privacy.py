"""No package uses a private attribute that only other packages define. import-linter checks the same of modules."""

import ast
from collections import defaultdict
from pathlib import Path

import jbn

ROOT = Path(jbn.__file__).parent
PUBLIC_IN_PYTHON = {"_asdict", "_fields", "_make", "_replace", "_exit"}


def is_own(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def defined_names(node):
    if isinstance(node, ast.Attribute) and is_own(node) and isinstance(node.ctx, ast.Store):
        yield node.attr
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        targets = getattr(member, "targets", [getattr(member, "target", None)])
        yield from [getattr(member, "name", None), *(getattr(target, "id", None) for target in targets)]


def test_no_package_reaches_into_another():
    defined, used = defaultdict(set), []
    for path in sorted(ROOT.rglob("*.py")):
        package = path.relative_to(ROOT).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            defined[package].update(defined_names(node))
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and not is_own(node):
                used.append((package, node.attr, f"{path.relative_to(ROOT)}:{node.lineno}: {ast.unparse(node)}"))
    strays = [place for package, name, place in used if name not in defined[package] | PUBLIC_IN_PYTHON]
    assert not strays, "\n".join(strays)
