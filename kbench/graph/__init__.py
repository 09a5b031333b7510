"""Torch code as a recorded graph of ATen operators: a function and its inputs go in; a `Graph` comes out.

    graph = record(lambda: {"y": f(x)}, {"x": x})
    outputs = Replay().run(graph, {"x": other})

A graph is a straight line of calls. A branch or a loop of the function is there as it went on the recorded inputs.
Subclass `Replay` to change how the calls are made, or derive another graph: `Graph.pruned` keeps some outputs,
`inlined` expands fused operators, and `find_cut` splits a large graph into independent blocks of rows or heads.
`dependence.py` tells how an input is used, and `tape.py` records a whole program that also launches kernels.
"""

from .cut import Cut, Piece, find_cut
from .inline import inlined
from .nodes import Graph, Node, Value, per_graph
from .record import record
from .replay import Replay

__all__ = ["Cut", "Graph", "Node", "Piece", "Replay", "Value", "find_cut", "inlined", "per_graph", "record"]
