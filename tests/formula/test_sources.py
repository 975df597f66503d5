"""What a formula remembers of its symbols does not depend on which of its parts were asked before."""

import numpy as np

from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import External
from hepprof.formula.hoisting import Hoisted
from hepprof.formula.nodes import Call, Constant, Symbol, sources_of, substitute, symbols, walk
from hepprof.formula.structure import record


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


def test_substituting_and_hoisting_do_not_depend_on_what_is_remembered():
    def outcome(seed, asked):
        random, nodes = np.random.default_rng(seed), [*map(Symbol, "abxy"), Constant(2)]
        for _ in range(12):
            first, second = (nodes[i] for i in random.integers(len(nodes), size=2))
            nodes.append(Call("sin", (first,)) if random.random() < 0.4 else Call("mul", (first, second)))
        for index in asked:
            sources_of(nodes[index])
        hoisted = Hoisted(Graph(nodes[:-4:-1]), lambda symbol: symbol.name in "ab")
        return record([substitute(nodes[-1], {"x": 3})]).tape, hoisted.graph.structure.tape, hoisted.names

    for seed in range(200):
        assert outcome(seed, np.random.default_rng(seed).integers(17, size=8)) == outcome(seed, [])
