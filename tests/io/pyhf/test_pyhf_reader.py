import gzip
import json
import random

import pyhf
import pytest
from support.formats import assert_matches_pyhf, counting_workspace, modifier, random_workspace, save, workspace

import hepprof as hp
from hepprof.io.pyhf.patches import PatchSet


@pytest.mark.parametrize("seed", range(12))
def test_likelihood_names_and_starts_are_those_of_pyhf(tmp_path, seed):
    spec = random_workspace(seed)
    model = hp.read(save(tmp_path / "w.json", spec))
    config = assert_matches_pyhf(model, spec, seed).config
    assert model.poi == "mu"
    assert {n: p.value for n, p in model.parameters.items()} == dict(
        zip(config.par_names, config.suggested_init(), strict=True)
    )
    assert {n: p.fixed for n, p in model.parameters.items()} == dict(
        zip(config.par_names, config.suggested_fixed(), strict=True)
    )


def test_free_factors_have_no_unstated_cap(tmp_path):
    assert hp.fit(hp.read(save(tmp_path / "w.json", counting_workspace()))).values["mu"] == pytest.approx(15, abs=1e-2)
    free = workspace({"sr": [("b", [1.0], [modifier("f", "shapefactor")])]}, {"sr": [57]}, poi="f")
    model = hp.read(save(tmp_path / "w.json", free))
    assert hp.fit(model).values[model.poi] == pytest.approx(57, abs=1e-2)


def test_stated_bounds_and_those_of_constrained_parameters_are_kept(tmp_path):
    extra = [modifier("a", "normsys", {"hi": 1.01, "lo": 0.99})]
    spec = counting_workspace(extra=extra, parameters=[{"name": "mu", "bounds": [[2, 10]]}])
    model = hp.read(save(tmp_path / "w.json", spec))
    assert (model.parameters["mu"].value, model.parameters["a"].bounds) == (2, (-5, 5))
    assert hp.fit(model).values["mu"] == pytest.approx(10)


def test_a_bin_without_an_error_is_never_released(tmp_path):
    spec = counting_workspace(extra=[modifier("s", "staterror", [0])], parameters=[{"name": "s", "fixed": False}])
    assert hp.read(save(tmp_path / "w.json", spec)).parameters["s[0]"].fixed


def test_choosing_the_measurement_and_the_poi(tmp_path):
    spec = counting_workspace(extra=[modifier("k", "normfactor")])
    spec["measurements"].append(
        {"name": "other", "config": {"poi": "k", "parameters": [{"name": "mu", "fixed": True}]}}
    )
    path = save(tmp_path / "w.json", spec)
    other = hp.read(path, measurement="other")
    assert (hp.read(path).poi, hp.read(path, poi="k").poi, other.poi, other.parameters["mu"].fixed) == (
        "mu",
        "k",
        "k",
        True,
    )
    with pytest.raises(hp.InputError, match="did you mean 'other'"):
        hp.read(path, measurement="othr")


@pytest.mark.parametrize(
    ("extra", "settings", "message"),
    [
        ([modifier("a", "normsis")], [], r"at /channels/0/samples/1/modifiers/0: .*did you mean 'normsys'"),
        ([modifier("a", "normsys", {"hi": 1.1})], [], "lacks 'lo'"),
        ([modifier("a", "normsys", {"hi": 1.1, "lo": 0.0})], [], "down factor of NormSys 'a'.*must be positive"),
        ([modifier("a", "normsys", {"hi": float("nan"), "lo": 0.9})], [], "finite"),
        ([modifier("a", "normsys", {"hi": "1.1", "lo": 0.9})], [], "'hi' must be a finite number"),
        ([modifier("a", "histosys", {"hi_data": [1, 2], "lo_data": [1]})], [], "2 entries, but needs 1"),
        ([modifier("a", "staterror", [True])], [], "entry 0 .* not true"),
        ([modifier("a", "shapesys", [-1])], [], "cannot be negative"),
        ([modifier("k", "normfactor")] * 2, [], "'normfactor k' twice"),
        ([modifier("mu", "normsys", {"hi": 1.1, "lo": 0.9})], [], "cannot share a parameter"),
        ([modifier("lumi", "lumi")], [], "needs its uncertainty"),
        ([], [{"name": "mu", "init": [1]}], "at /measurements/0/config/parameters/0: .*did you mean 'inits'"),
        ([], [{"name": "mu", "inits": [1, 2]}], "2 entries, but needs 1"),
        ([], [{"name": "mu", "inits": [7], "bounds": [[0, 5]]}], "outside its range"),
        ([], [{"name": "mu", "sigmas": [1]}], "does not apply"),
    ],
)
def test_faults_are_named_with_their_place(tmp_path, extra, settings, message):
    with pytest.raises(hp.InputError, match=rf"w\.json.*{message}"):
        hp.read(save(tmp_path / "w.json", counting_workspace(extra=extra, parameters=settings)))


@pytest.mark.parametrize(
    ("text", "message"),
    [('{\n"a": ,}', "line 2"), ("[" * 100_000, "nested"), ("[]", "is a patch")],
    ids=["syntax", "depth", "patch"],
)
def test_files_that_are_no_workspace(tmp_path, text, message):
    with pytest.raises(hp.InputError, match=message):
        hp.read(save(tmp_path / "w.json", text))


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_any_damage_gives_a_model_or_an_input_error(tmp_path):
    chance, refused = random.Random(1), 0
    for _ in range(200):
        spec = random_workspace(0)
        parent, key = chance.choice(list(places(spec)))
        parent[key] = chance.choice([None, "", "mu", -1, 0, 1e300, 10**400, [], {}, [[]], [None], True, float("inf")])
        try:
            hp.read(save(tmp_path / "w.json", spec))
        except hp.InputError:
            refused += 1
    assert refused > 120


def add_signal(events):
    sample = {"name": "signal", "data": [events], "modifiers": [modifier("mu", "normfactor")]}
    return [{"op": "add", "path": "/channels/0/samples/0", "value": sample}]


@pytest.fixture
def published(tmp_path):
    background = counting_workspace()
    del background["channels"][0]["samples"][0]
    no_excess = [*add_signal(1), {"op": "copy", "from": "/channels/0/samples/1/data", "path": "/observations/0/data"}]
    patches = {"light": add_signal(10), "heavy": add_signal(3), "odd": no_excess}
    patchset = {
        "metadata": {"digests": {"sha256": pyhf.utils.digest(background)}, "labels": ["mass"], "description": ""},
        "patches": [
            {"metadata": {"name": n, "values": [100 * i]}, "patch": p} for i, (n, p) in enumerate(patches.items())
        ],
        "version": "1.0.0",
    }
    return save(tmp_path / "background.json", background), save(tmp_path / "patchset.json", patchset)


def best_fit(model):
    return pytest.approx(hp.fit(model).values["mu"], abs=1e-2)


def test_patches_apply_in_order(tmp_path, published):
    background, patchset = published
    first = save(tmp_path / "1.json", add_signal(5))
    second = save(tmp_path / "2.json", [{"op": "replace", "path": "/channels/0/samples/0/data", "value": [15]}])
    assert hp.read(background).poi is None
    assert best_fit(hp.read(background, patch=first)) == 6
    assert best_fit(hp.read(background, patch=[first, second])) == 2
    assert best_fit(hp.read(background, patch=patchset, patch_name="heavy")) == 10
    assert best_fit(hp.read(background, patch=[patchset, second], patch_name="heavy")) == 2


def test_a_patchset_is_read_once(published):
    signals = PatchSet(*published)
    for path in published:
        path.unlink()
    assert signals.points == {"light": {"mass": 0}, "heavy": {"mass": 100}, "odd": {"mass": 200}}
    assert [best_fit(signals.model(name)) for name in ("odd", "light", "heavy", "light")] == [0, 3, 10, 3]


def test_faults_of_patches(tmp_path, published):
    background, patchset = published
    growing = [{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60
    for options, message in [
        ({"patch": patchset}, "choose one of the 3 patches"),
        ({"patch": patchset, "patch_name": "haevy"}, "did you mean 'heavy'"),
        ({"patch_name": "heavy"}, "no patchset"),
        (
            {"patch": save(tmp_path / "a.json", [{"op": "remove", "path": "/channels/7"}])},
            r"a\.json, at /0: cannot apply",
        ),
        ({"patch": save(tmp_path / "b.json", growing)}, "more than the limit"),
        ({"patch": background}, "must be a list"),
    ]:
        with pytest.raises(hp.InputError, match=message):
            hp.read(background, **options)
    other = json.loads(background.read_text())
    other["observations"][0]["data"] = [81]
    with pytest.raises(hp.InputError, match="made for another workspace"):
        hp.read(save(tmp_path / "other.json", other), patch=patchset, patch_name="heavy")


def test_gzip_byte_order_mark_and_windows_line_ends(tmp_path, published):
    background, patchset = published
    packed = tmp_path / "Background.JSON.gz"
    text = json.dumps(json.loads(background.read_text()), indent=2).replace("\n", "\r\n")
    packed.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert best_fit(hp.read(packed, patch=patchset, patch_name="light")) == 3


def test_a_parameter_of_interest_in_the_wrong_case_names_the_nearest(tmp_path):
    samples = [("s", [1.0], [modifier("mu", "normfactor")])]
    path = tmp_path / "workspace.json"
    path.write_text(json.dumps(workspace({"sr": samples}, {"sr": [5]}, poi="Mu")))
    with pytest.raises(hp.InputError, match="parameter of interest 'Mu'; did you mean 'mu'"):
        hp.read(path)
