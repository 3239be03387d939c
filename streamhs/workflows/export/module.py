"""Gathers the definitions that the light scorer uses, from the package's source, into one module.

The module is the same for every model, so no user's text is ever part of it.
"""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import pairwise

TEMPLATE = f"{__package__}.module_template"
STAND_INS = f"{__package__}.stand_ins"


def module_source() -> str:
    bundle = _Bundle()
    template = bundle.read(TEMPLATE)
    for name in template.definitions:
        bundle.need(template, name)
    return bundle.text(template)


class _Source:
    """One of the package's modules."""

    def __init__(self, name: str) -> None:
        self.name = name
        path = name.removeprefix("streamhs.").replace(".", "/") + ".py"
        text = files("streamhs").joinpath(path).read_text("utf-8")
        self.lines, self.tree = text.split("\n"), ast.parse(text)
        self.imports: dict[str, tuple[ast.Import | ast.ImportFrom, ast.alias]] = {}
        self.definitions: dict[str, ast.stmt] = {}
        for node in self.tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports |= {alias.asname or alias.name: (node, alias) for alias in node.names}
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.definitions[node.name] = node
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names = (n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name))
                self.definitions |= dict.fromkeys(names, node)

    def kept_lines(self, body: list[ast.stmt], after: int, kept: set[ast.stmt]) -> Iterator[str]:
        """Those of the kept statements, each with the comments and blank lines above it."""
        ends = pairwise([after, *(node.end_lineno or 0 for node in body)])
        for node, (start, stop) in zip(body, ends, strict=True):
            if node in kept and isinstance(node, ast.ClassDef):
                yield from self.lines[start : node.lineno]
                yield from self.kept_lines(node.body, node.lineno, kept)
            elif node in kept:
                yield from self.lines[start:stop]


@dataclass
class _Bundle:
    sources: dict[str, _Source] = field(default_factory=dict)
    """Each comes after those that it imports from."""
    kept: set[ast.stmt] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    meanings: dict[str, object] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)
    unused_methods: list[tuple[_Source, ast.FunctionDef]] = field(default_factory=list)

    def read(self, name: str) -> _Source:
        if name not in self.sources:
            source = _Source(name)
            for node, _ in source.imports.values():
                if home := _home(node):
                    self.read(home)
            self.sources[name] = source
        return self.sources[name]

    def need(self, source: _Source, name: str) -> None:
        """Keep what a name stands for in a module, and all that this needs in turn."""
        meaning: object
        if name in source.imports:
            node, alias = source.imports[name]
            if home := _home(node):
                return self.need(self.read(home), name)
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            self.imports.add(meaning := f"{origin}import {ast.unparse(alias)}")
        elif meaning := source.definitions.get(name):
            self._keep(source, source.definitions[name])
        else:
            return None
        if self.meanings.setdefault(name, meaning) != meaning:
            raise RuntimeError(f"{name} in {source.name} has another meaning in another module.")
        return None

    def _keep(self, source: _Source, node: ast.stmt) -> None:
        if node in self.kept:
            return
        self.kept.add(node)
        parts: list[ast.AST] = [node]
        if isinstance(node, ast.ClassDef):
            parts = [*node.bases, *node.decorator_list]
            for member in node.body:
                if isinstance(member, ast.FunctionDef) and not member.name.startswith("__"):
                    self.unused_methods.append((source, member))
                else:
                    self._keep(source, member)
        for found in (inner for part in parts for inner in ast.walk(part)):
            if isinstance(found, ast.Name):
                self.need(source, found.id)
            elif isinstance(found, ast.Attribute):
                self.attributes.add(found.attr)
        # A method is kept once any kept code names it, so those that only training calls are not.
        for owner, method in list(self.unused_methods):
            if method.name in self.attributes:
                self._keep(owner, method)

    def text(self, template: _Source) -> str:
        imports = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        parts = [f'"""{ast.get_docstring(template.tree)}\n"""', "\n".join(imports)]
        for source in self.sources.values():
            if lines := list(source.kept_lines(source.tree.body, 0, self.kept)):
                parts.append(f"\n# From {source.name}\n\n" + "\n".join(lines).strip())
        return "\n\n".join(parts) + "\n"


def _home(node: ast.Import | ast.ImportFrom) -> str | None:
    """The package's module that stands behind an import, unless the import can stay as it is."""
    module = node.module or "" if isinstance(node, ast.ImportFrom) else node.names[0].name
    library = module.partition(".")[0]
    if library in (*sys.stdlib_module_names, "numpy"):
        return None
    return module if library == "streamhs" else STAND_INS
