"""From declarations to the histograms that each file must give, and from those to templates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.keys import key_of
from hepprof.batch.store import Store
from hepprof.batch.tasks import OwnKeys, Workers, run_tasks
from hepprof.errors import FormulaError, InputError, ModelError, check_choice
from hepprof.files import PathLike
from hepprof.formula.root_syntax import Node, fold, parse_syntax
from hepprof.io.ntuples.adjusting import binned, effect_of
from hepprof.io.ntuples.declarations import DATA, Region, Sample, Systematic, Variation
from hepprof.io.ntuples.filled import Change, Filled, FilledRegion, Generated, Template
from hepprof.io.ntuples.inputs import InputFile, input_files
from hepprof.io.ntuples.reading import FileSums, FileTask, Request, Sums, fill_file
from hepprof.io.ntuples.truth import fiducial_region, on_pieces, pieces
from hepprof.model.checks import finite, refuse_repeats, tuple_of

_PLACE = "ntuples"


@dataclass(frozen=True)
class Booking:
    """All that one model needs. `prune` drops a systematic's effect on a total or a shape if it is relatively less."""

    regions: Sequence[Region]
    samples: Sequence[Sample]
    systematics: Sequence[Systematic] = ()
    prune: float = 0.0

    def __post_init__(self) -> None:
        regions = [region.name for region in tuple_of(self.regions, Region, "the regions")]
        samples = [sample.name for sample in tuple_of(self.samples, Sample, "the samples")]
        if not regions or not samples:
            raise ModelError("filling needs at least one region and one sample")
        if not 0 <= finite(self.prune, "prune") < 1:
            raise ModelError(f"prune is a fraction, such as 0.005 for 0.5%, not {self.prune:g}")
        refuse_repeats(regions, "region", "the ntuples")
        refuse_repeats(samples, "sample", "the ntuples")
        users: list[Sample | Systematic] = [*self.samples, *tuple_of(self.systematics, Systematic, "the systematics")]
        for user in users:
            for name in user.regions or ():
                check_choice(f"region of {user.name!r}:", name, regions)
        for systematic in self.systematics:
            for name in systematic.samples or ():
                check_choice(f"sample of {systematic.name!r}:", name, set(samples) - {DATA})
            _check_effect(systematic, [(r, s) for r, s in self.pairs() if systematic.acts_on(r.name, s.name)])
        for region, sample in self.pairs():
            names = (systematic.name for systematic in self.acting_on(region, sample))
            refuse_repeats(names, "systematic", f"sample {sample.name!r} in region {region.name!r}")

    def split(self) -> "Booking":
        """With the pieces of each sample that has a `Truth` in its place."""
        if all(sample.truth is None for sample in self.samples):
            return self
        systematics = [on_pieces(systematic, self.samples) for systematic in self.systematics]
        return replace(self, samples=[one for whole in self.samples for one in pieces(whole)], systematics=systematics)

    def pairs(self) -> Iterator[tuple[Region, Sample]]:
        return ((r, s) for r in self.regions for s in self.samples if s.regions is None or r.name in s.regions)

    def acting_on(self, region: Region, sample: Sample) -> list[Systematic]:
        return [systematic for systematic in self.systematics if systematic.acts_on(region.name, sample.name)]


def fill(
    regions: Sequence[Region],
    samples: Sequence[Sample],
    systematics: Sequence[Systematic] = (),
    *,
    prune: float = 0.0,
    cache: PathLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Filled:
    """Fill the histograms of all samples and their variations in all regions, in one pass over each file.

    Args:
        regions: The selections, each with its observable and bins.
        samples: The files and weights of each process, and of the data.
        systematics: The variations of the samples.
        prune: Drop a systematic's effect on a sample's total, or on its shape, where it is less than this fraction.
        cache: A folder in which each file's histograms are kept; by default that of the `Batch` that runs this.
        workers: The number of local processes.
        executor: Where the files are read, in place of local processes.

    Returns:
        The histograms, from which `sample` and `histogram` make a model's parts.
    """
    return fill_all([Booking(regions, samples, systematics, prune)], Path(), cache, Workers(workers, executor))[0]


def fill_all(bookings: Sequence[Booking], folder: Path, cache: PathLike | None, workers: Workers) -> list[Filled]:
    """For several models at once, so that the files that they share are read once. Patterns start at `folder`."""
    recipes, wanted = _Recipes(folder), defaultdict[InputFile, dict[Request, None]](dict)
    for booking in bookings:
        for region, sample in (split := booking.split()).pairs():
            variations = [v for systematic in split.acting_on(region, sample) for v in systematic.sides().values()]
            for variation in (None, *variations):
                recipes.of(region, sample, variation)
        for sample in booking.samples:
            _truth_recipes(booking, sample, recipes)
    for recipe in recipes.made:
        for file in recipe.files:
            wanted[file].update(dict.fromkeys(filter(None, (recipe.request, recipe.divisor))))
    sums = dict(zip(wanted, _fill_files(wanted, cache, workers), strict=True))
    return [_assembled(booking, recipes, sums) for booking in bookings]


def _fill_files(wanted: dict[InputFile, dict[Request, None]], folder: PathLike | None, workers: Workers) -> list[Sums]:
    digest = cache(key_of)
    keys = OwnKeys(
        _PLACE,
        lambda task: f"{key_of(task.file[1:])}/{digest(task.requests)}",
        folder,
        is_current=lambda task, saved: saved.is_current(task.file),
    )
    tasks = [FileTask(file, tuple(requests), FileSums({}, {})) for file, requests in wanted.items()]
    for store in filter(None, dict.fromkeys([keys.store, None if folder is None else Store(Path(folder))])):
        for task in tasks:
            for earlier in store.relatives(_PLACE, keys.key(task)):
                if earlier.is_current(task.file):
                    task.known.sums.update({key: earlier.sums[key] for key in task.requests if key in earlier.sums})
                    task.known.friends.update(earlier.friends)
    return [result.sums for result in run_tasks(fill_file, None, tasks, workers, "filling histograms", keys=keys)]


class _Recipe(NamedTuple):
    """A histogram: the sum of `request` over the files, times `normalisation`, over the sum of `divisor`."""

    files: tuple[InputFile, ...]
    request: Request
    normalisation: float
    divisor: Request | None

    def sums(self, filled: dict[InputFile, Sums], owner: str) -> Floats:
        scale = self.normalisation
        if self.divisor is not None:
            total = sum(filled[file][self.divisor][0].sum() for file in self.files)
            if not total > 0:
                raise InputError(f"{owner}: the sum of weights {self.divisor.weights[0]!r} is {total:g}")
            scale /= total
        summed: Floats = sum(filled[file][self.request] for file in self.files) * np.array([[scale], [scale**2]])
        return summed


class _Recipes:
    def __init__(self, folder: Path) -> None:
        self._folder, self._files = folder, dict[object, tuple[InputFile, ...]]()
        self.made: dict[_Recipe, None] = {}

    def of(self, region: Region, sample: Sample, variation: Variation | None) -> _Recipe:
        patterns: Any = (variation and variation.files) or sample.files
        if patterns not in self._files:
            self._files[patterns] = tuple(input_files(patterns, self._folder, f"sample {sample.name!r}"))
        weights = ((variation and variation.weight) or sample.weight, variation.factor if variation else "1")
        request = Request(
            (variation and variation.tree) or sample.tree,
            tuple(text for text in (sample.selection, region.selection) if text != "1"),
            region.observable,
            tuple(region.edges),
            tuple(text for text in weights if text != "1") or ("1",),
            tuple(sorted(variation.branches.items())) if variation else (),
            has_variances=variation is None,
        )
        divisor = None
        if sample.sum_of_weights is not None:
            divisor = Request(sample.sum_tree or sample.tree, (), "0", (0.0, 1.0), (sample.sum_of_weights,))
        recipe = _Recipe(
            self._files[patterns], request, (variation and variation.normalisation) or sample.normalisation, divisor
        )
        self.made[recipe] = None
        return recipe


def _truth_recipes(booking: Booking, sample: Sample, recipes: _Recipes) -> dict[object, _Recipe]:
    """Those of a generated spectrum: the reported one, the nominal one, and by `id` that of each theory variation."""
    if sample.truth is None:
        return {}
    region, reported = fiducial_region(sample), replace(sample, weight=sample.truth.weight or sample.weight)
    theories = (s for s in booking.systematics if s.theory and (s.samples is None or sample.name in s.samples))
    varied: dict[object, _Recipe]
    varied = {id(side): recipes.of(region, sample, side) for theory in theories for side in theory.sides().values()}
    return {"reported": recipes.of(region, reported, None), "nominal": recipes.of(region, sample, None), **varied}


def _generated(
    booking: Booking, recipes: _Recipes, filled: dict[InputFile, Sums]
) -> tuple[dict[str, Generated], dict[tuple[str, object], float]]:
    """The generated spectra; and by a bin's sample and a theory variation's `id`, the factor on that bin."""
    spectra, factors = {}, dict[tuple[str, object], float]()
    for sample, truth in ((sample, sample.truth) for sample in booking.samples if sample.truth is not None):
        owner, names = f"sample {sample.name!r}", sample.piece_names()[:-1]
        found = {
            key: binned(fiducial_region(sample), recipe.sums(filled, owner))[0][0]
            for key, recipe in _truth_recipes(booking, sample, recipes).items()
        }
        for index in np.flatnonzero(np.min(list(found.values()), axis=0) <= 0).tolist():
            low, high = truth.edges[index : index + 2]
            raise InputError(f"{owner} or a variation of it has no generated events from {low:g} to {high:g}")
        strengths = tuple(f"{truth.strength}{index}" for index in range(len(names)))
        spectra[sample.name] = Generated(
            np.array(truth.edges), found["reported"] / truth.luminosity, (*names,), strengths
        )
        factors |= {(name, key): found[key][k] / found["nominal"][k] for key in found for k, name in enumerate(names)}
    return spectra, factors


def _assembled(booking: Booking, recipes: _Recipes, filled: dict[InputFile, Sums]) -> Filled:
    (generated, factors), booking = _generated(booking, recipes, filled), booking.split()
    templates: dict[str, dict[str, Template]] = {region.name: {} for region in booking.regions}
    changes: list[Change] = []
    for region, sample in booking.pairs():
        owner = f"sample {sample.name!r}"
        nominal, notes = binned(region, recipes.of(region, sample, None).sums(filled, owner))
        changes += [Change(region.name, sample.name, "", *note) for note in notes]
        effects = {}
        for systematic in booking.acting_on(region, sample):
            sides = {
                side: binned(region, recipes.of(region, sample, variation).sums(filled, owner))[0][0]
                / (factors.get((sample.name, id(variation)), 1.0) if systematic.theory else 1.0)
                for side, variation in systematic.sides().items()
            }
            effects[systematic.name], notes = effect_of(systematic, nominal[0], sides, booking.prune)
            changes += [Change(region.name, sample.name, systematic.name, *note) for note in notes]
        templates[region.name][sample.name] = Template(nominal[0], nominal[1], effects)
    regions = {
        r.name: FilledRegion(np.array(r.edges)[r.kept_edges()], r.label or r.observable, templates[r.name])
        for r in booking.regions
    }
    return Filled(regions=regions, changes=tuple(changes), generated=generated)


def _check_effect(systematic: Systematic, pairs: list[tuple[Region, Sample]]) -> None:
    """A replacement for a branch that nothing reads would silently give no uncertainty."""
    if not pairs:
        raise ModelError(f"systematic {systematic.name!r} acts on nothing: none of its samples is in its regions")
    for variation in (variation for variation in systematic.sides().values() if variation.branches):
        texts = {t for r, s in pairs for t in (r.observable, r.selection, s.selection, variation.weight or s.weight)}
        used = {name for text in {*texts, variation.factor} for name in _branches_in(text)}
        for name in variation.branches:
            check_choice(f"branch to replace in systematic {systematic.name!r}:", name, sorted(used))


def _branches_in(text: str) -> set[str]:
    found = {text}  # it may be a branch's name as it stands

    def note(node: Node, _: object) -> None:
        if node.kind in ("name", "index"):
            found.add(node.label if node.kind == "name" else text[node.start : node.end].replace(" ", "").strip("()"))

    with suppress(FormulaError):  # reading will say what is wrong
        fold(parse_syntax(text), note)
    return found
