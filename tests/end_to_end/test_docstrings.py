"""`help` on any public name is enough to use it, and its example gives what it shows."""

import dataclasses
import doctest
import inspect
import re

import numpy as np
import pytest

import hepprof as hp


def public(module, prefix=""):
    names = getattr(module, "__all__", None) or [n for n, v in vars(module).items() if inspect.getmodule(v) is module]
    for name in (name for name in names if not name.startswith("_")):
        item = getattr(module, name)
        if inspect.ismodule(item):
            yield from public(item, f"{name}.")
        elif callable(item):
            yield f"{prefix}{name}", item


PUBLIC = dict(public(hp))
MAIN = ["Model", "TemplateChannel", "UnbinnedChannel", "fit", "scan", "interval", "limit", "significance", "impacts"]


def arguments(item):
    if inspect.isclass(item) and (issubclass(item, BaseException) or inspect.isabstract(item)):
        return []
    names = [name for name in inspect.signature(item).parameters if not name.startswith("_")]
    is_result = inspect.isclass(item) and issubclass(item, hp.Result) and item is not hp.Result
    return [name for name in names if not (is_result and name in {f.name for f in dataclasses.fields(hp.Result)})]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_argument_is_explained(name):
    item = PUBLIC[name]
    owners = item.__mro__ if inspect.isclass(item) else [item]
    text = "\n".join(owner.__doc__ or "" for owner in owners)
    assert inspect.cleandoc(item.__doc__).splitlines()[0].endswith(".")
    assert [name for name in arguments(item) if not re.search(rf"^\s+\**{name}: |`{name}`", text, re.MULTILINE)] == []


@pytest.mark.parametrize(
    "name", [name for name, item in PUBLIC.items() if name in MAIN or ">>>" in (item.__doc__ or "")]
)
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"hp": hp, "np": np}, name, None, None)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert (failed, tried > 0) == (0, True)
