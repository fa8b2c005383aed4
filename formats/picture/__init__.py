"""Draws a module with Graphviz: regions as coloured boxes, and shapes on the edges."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import graphviz
from xdsl.dialects.builtin import ModuleOp

from xrelay.backend.report_table import printable
from xrelay.dialects.errors import Error
from xrelay.formats import registry
from xrelay.formats.atomic import write_file
from xrelay.formats.picture.folding import check_folds, fold, zoom
from xrelay.formats.picture.graph import Box, Node, nodes_of

_SOURCE_FORMATS = ("dot", "gv")
_PALETTE = (
    ("#1f6fb4", "#e3f0fb"),
    ("#c8641b", "#fdeede"),
    ("#2e8540", "#e4f4e4"),
    ("#8250b8", "#f0e8fa"),
    ("#b8324b", "#fbe6ea"),
    ("#11858c", "#dff5f5"),
)
"""The line and the fill of each target's regions."""
_FONT = "Helvetica"
_RADIUS = 3
_HOST_COLORS = ("gray35", "gray92")
_LOOKS = {
    "port": {"shape": "ellipse", "style": "filled", "fillcolor": "white"},
    "folded": {"shape": "box3d", "style": "filled", "margin": "0.15,0.1"},
    "focus": {"fillcolor": "#fff3b0", "penwidth": "2"},
    "hidden": {"shape": "plaintext", "style": "", "width": "0.3"},
}
"""How each kind of node differs from that of an op."""


def write_picture(module: ModuleOp, path: Path, **detail: Any) -> None:
    """The extension picks the format. All but .dot and .gv need Graphviz's `dot` program.

    `detail` is for `draw`.
    """
    if registry.format_of(path) is not registry.PICTURE:
        listing = registry.listing(registry.PICTURE.extensions)
        raise Error(f"cannot write {path}: the extension must be {listing}")
    registry.require_extension(path, registry.PICTURE)
    graph, kind = draw(module, **detail), path.suffix.lower().removeprefix(".")
    try:
        data = graph.source.encode() if kind in _SOURCE_FORMATS else graph.pipe(kind, quiet=True)
    except graphviz.ExecutableNotFound:
        raise Error(
            f"drawing {path} needs the program 'dot': install Graphviz, or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        raise Error(f"dot could not draw {path}: {error.stderr.decode().strip()}") from None
    write_file(path, data)


def draw(
    module: ModuleOp,
    unfold: Collection[str] = (),
    around: str | None = None,
    radius: int | None = None,
) -> graphviz.Digraph:
    """A large graph is folded, but for `unfold`. With `around`, only that node's vicinity shows."""
    nodes, radius = nodes_of(module), _RADIUS if radius is None else radius
    targets = dict.fromkeys(node.target for node in nodes if node.target)
    colors = {name: _PALETTE[index % len(_PALETTE)] for index, name in enumerate(targets)}
    check_folds(nodes, unfold)
    nodes = fold(nodes, unfold) if around is None else zoom(nodes, around, radius, unfold)
    root = graphviz.Digraph(
        graph_attr={"fontname": _FONT, "fontsize": "11", "ranksep": "0.2", "nodesep": "0.3"},
        node_attr={"fontname": _FONT, "fontsize": "11", "shape": "box", "height": "0.3"},
        edge_attr={"fontname": _FONT, "fontsize": "9", "arrowsize": "0.6", "color": "gray35"},
    )
    graphs: dict[Box | None, graphviz.Digraph] = {None: root}

    def graph_of(box: Box | None) -> graphviz.Digraph:
        if box is not None and box not in graphs:
            graph_of(box.outer)
            graphs[box] = _cluster(box, len(graphs), colors)
        return graphs[box]

    names = {node: f"n{index}" for index, node in enumerate(nodes)}
    for node, name in names.items():
        graph_of(node.box).node(name, _label(node.lines), **_look(node, colors))
    for box, graph in reversed(graphs.items()):  # an inner one is whole before it is copied
        if box is not None:
            graphs[box.outer].subgraph(graph)
    for node, name in names.items():
        for source, label in node.inputs:
            root.edge(names[source], name, _label([f" {label}"]))
    return root


def _cluster(box: Box, number: int, colors: dict[str, tuple[str, str]]) -> graphviz.Digraph:
    look = {"style": "rounded,dashed", "color": "gray50", "fontcolor": "gray30"}
    if box.target:
        line, fill = colors.get(box.target, _HOST_COLORS)
        look = {"style": "rounded,filled", "color": line, "fontcolor": line, "fillcolor": fill}
    cluster = graphviz.Digraph(f"cluster_{number}")
    cluster.attr(label=_label([box.title]), labeljust="l", **look)
    return cluster


def _look(node: Node, colors: dict[str, tuple[str, str]]) -> dict[str, str]:
    line, fill = colors[node.target] if node.target else _HOST_COLORS
    fill = "white" if node.box and node.box.target else fill
    return {"style": "rounded,filled", "color": line, "fillcolor": fill} | _LOOKS.get(node.kind, {})


def _label(lines: Sequence[str]) -> str:
    """Text that Graphviz shows as it is: no HTML, entities or escapes."""
    shown = (printable(line[:200]).replace("\\", "\\\\").replace("&", "&amp;") for line in lines)
    return graphviz.nohtml("\\n".join(shown))
