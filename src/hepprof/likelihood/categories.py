"""A model with several envelopes, cut into the sets of channels that share a choice."""

from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Indices, Mask
from hepprof.likelihood.datasets import Dataset
from hepprof.likelihood.likelihood import Likelihood
from hepprof.model.model import Model
from hepprof.model.parametric.envelope import envelopes_in
from hepprof.model.parts import Part


@dataclass(frozen=True, eq=False)
class Category:
    """A small likelihood of its own. `parameters` and `parts` say where its own are in the whole one.

    `shared` marks its parameters that something outside it depends on too.
    """

    likelihood: Likelihood
    parameters: Indices
    parts: tuple[int, ...]
    shared: Mask

    def within(self, whole: Likelihood) -> Likelihood:
        """Its likelihood, with its share of the whole likelihood's data."""
        own, data = self.likelihood, whole.data
        return own.with_data(Dataset(tuple(data.parts[part] for part in self.parts), data.centres[self.parameters]))

    def share_of(self, parameters: Indices) -> tuple[Indices, Indices]:
        """Its own positions of those that it has, in their order, and their places among the given ones."""
        among, inside = (parameters[:, None] == self.parameters).nonzero()
        return inside.copy(), among


def categories_of(whole: Likelihood) -> list[Category]:
    """The sets of channels that share an envelope's choice."""
    if "categories" not in whole.cache:
        whole.cache["categories"] = _categories(whole)
    return list(whole.cache["categories"])


def _categories(whole: Likelihood) -> list[Category]:
    groups: list[tuple[set[str], list[Part]]] = []
    for part in whole.parts:
        if names := {envelope.name for envelope in envelopes_in(part)}:
            joined = [group for group in groups if group[0] & names]
            merged = names.union(*(group[0] for group in joined)), [p for group in joined for p in group[1]] + [part]
            groups = [group for group in groups if not group[0] & names] + [merged]
    users = np.zeros(len(whole.names), dtype=int)
    for evaluator in whole.evaluators:
        users[evaluator.parameters] += 1
    first = len(whole.evaluators) - len(whole.parts)
    categories = []
    for _, parts in groups:
        declared = {parameter.name for part in parts for parameter in part.declared_parameters()}
        own = Likelihood(Model(parts, parameters=[whole.parameters[name] for name in declared]))
        parameters = np.array([whole.position[name] for name in own.names], dtype=np.intp)
        places = tuple(first + whole.parts.index(part) for part in own.parts)
        outside = users.copy()
        for place in places:
            outside[whole.evaluators[place].parameters] -= 1
        categories.append(Category(own, parameters, places, outside[parameters] > 0))
    return categories
