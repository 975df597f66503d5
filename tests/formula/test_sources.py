"""What a formula remembers of its symbols does not depend on which of its parts were asked before."""

import numpy as np

from hepprof.formula.external import External
from hepprof.formula.nodes import Call, Constant, Symbol, sources_of, symbols, walk


def test_sources_are_those_that_a_walk_meets():
    random = np.random.default_rng(3)
    for _ in range(30):
        nodes = [*map(Symbol, "abcda"), Constant(2)]
        for _ in range(25):
            operands = tuple(nodes[i] for i in random.integers(len(nodes), size=2))
            nodes.append(External(None, operands) if random.random() < 0.2 else Call("add", operands))
        for index in random.permutation(len(nodes)):
            met = [node for node in walk([nodes[index]]) if isinstance(node, Symbol | External)]
            assert list(sources_of(nodes[index])) == met
            roots = [nodes[index], nodes[-1]]
            assert symbols(roots) == [node for node in walk(roots) if isinstance(node, Symbol)]
