import json
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from pyhf import writexml
from support.formats import assert_matches_pyhf, assert_same_rises, poisson, random_workspace, save, write_histograms

import hepprof as hp

TESTS = Path(__file__).parents[2]
COMPARISON = runpy.run_path(str(TESTS.parent / "scripts/compare_xml.py"))
ROOT_CASES = json.loads((TESTS / "data/histfactory/root.json").read_text())
TOP = """<!DOCTYPE Combination SYSTEM 'HistFactorySchema.dtd'>
<Combination OutputFilePrefix="out">{functions}
  <Input>config/sr.xml</Input>
  <Measurement Name="main" Lumi="2" LumiRelErr="0.1"><POI>mu</POI>{settings}</Measurement>
  <Measurement Name="exact" Lumi="1" LumiRelErr="0"><POI>mu</POI></Measurement>
</Combination>"""
CHANNEL = """<!DOCTYPE Channel SYSTEM 'HistFactorySchema.dtd'>
<Channel Name="sr" InputFile="h.root" HistoPath="sr/">
  <Data HistoName="data"/>{config}
  <Sample Name="signal" HistoName="signal" NormalizeByTheory="True">
    <NormFactor Name="{factor}" Val="1" Low="0" High="30"/>
  </Sample>
  <Sample Name="top" HistoName="top" NormalizeByTheory="False">{top}</Sample>
</Channel>"""
DATA, SIGNAL, TOPS, RELATIVE = np.array([[30, 20], [3, 4], [10, 5], [0.1, 0.02]])


@pytest.fixture
def read(tmp_path):
    (tmp_path / "config").mkdir()
    write_histograms(
        tmp_path / "h.root",
        {"sr/data": DATA, "sr/signal": SIGNAL, "sr/top": TOPS, "sr/errors": RELATIVE, "three": [1, 2, 3]},
    )

    def read(functions="", settings="", config="", top="", factor="mu", defaults="pyhf", **options):
        save(tmp_path / "config/sr.xml", CHANNEL.format(config=config, top=top, factor=factor))
        path = save(tmp_path / "config/top.xml", TOP.format(functions=functions, settings=settings))
        return hp.read(path, defaults=defaults, **options)

    return read


@pytest.mark.parametrize("seed", [1, 2])
def test_the_xml_that_pyhf_writes(tmp_path, seed):
    spec = json.loads(json.dumps(random_workspace(seed)))
    spec["measurements"][0]["config"]["parameters"] = [
        {"name": "lumi", "auxdata": [1.0], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.85, 1.15]]}
    ]
    for channel in spec["channels"]:
        for sample in channel["samples"]:
            for item in sample["modifiers"]:
                if item["type"] == "staterror":  # XML holds relative errors, and has one name for a channel's
                    item.update(name=f"staterror_{channel['name']}", data=(0.1 * np.array(sample["data"])).tolist())
    (tmp_path / "top.xml").write_bytes(writexml.writexml(spec, tmp_path, tmp_path, "fit"))
    assert_matches_pyhf(hp.read(tmp_path / "top.xml", defaults="pyhf"), spec)


@pytest.mark.parametrize("index", range(len(ROOT_CASES)))
def test_random_measurements_have_the_likelihood_that_root_gave(tmp_path, index):
    COMPARISON["write_case"](ROOT_CASES[index], tmp_path / "case")
    assert not list(COMPARISON["differences"](tmp_path / "case/top.xml", ROOT_CASES[index]["root"]))


def test_in_root_the_luminosity_varies_every_sample(read):
    def nll(mu=1, lumi=2):
        return poisson(DATA, lumi * (mu * SIGNAL + TOPS)) + (lumi - 2) ** 2 / (2 * 0.2**2)

    with pytest.warns(hp.InputWarning, match="sr.xml, line 2: as in ROOT, Lumi varies every sample"):
        assert_same_rises(read(defaults="root"), nll, [{"mu": 1.5, "lumi": 2.3}])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": '<HistoFactor Name="h" InputFileLow="h.root" HistoNameLow="a"/>'}, "HistoFactor 'h' has no effect"),
        ({"top": '<NormFactor Name="k" Val="1" Low="0" High="3" Const="True"/>'}, "'k' stays free"),
        ({"top": '<NormFactor Name="mu" Val="1" Low="0" High="3"/>'}, "two ranges"),
        ({"top": '<ShapeSys Name="s" HistoName="errors" InputFile="/afs/me/h.root"/>'}, "h.root does not exist, so"),
        ({"settings": '<ParamSetting Const="True">lumi</ParamSetting>'}, "whose name there is 'Lumi'"),
    ],
)
def test_notices(read, parts, message):
    with pytest.warns(hp.InputWarning, match=message):
        assert not any(parameter.fixed for parameter in read(defaults="root", **parts).parameters.values())


def test_what_print_xml_writes_for_no_data_and_a_dropped_systematic(read, tmp_path):
    read(top='<OverallSys Name="a" High="2" Low="0.5"/>', settings='<ConstraintTerm Type="NoSyst">a</ConstraintTerm>')
    path = tmp_path / "config/sr.xml"
    save(path, path.read_text().replace('HistoName="data"', 'HistoName="" InputFile="" HistoPath=""'))
    with pytest.warns(hp.InputWarning, match="has no <Data>"):
        model = hp.read(tmp_path / "config/top.xml")
    assert list(model.parameters) == ["lumi", "mu"]
    assert model.channels["sr"].counts == pytest.approx(2 * (SIGNAL + TOPS))


def test_a_formula_with_two_readings_needs_strict_false(read):
    parts = {"functions": '<Function Name="f" Expression="mu+1/2" Dependents="mu[1,0,10]"/>', "factor": "f"}
    with pytest.raises(hp.InputError, match=r"top.xml, line 2: .* is 0, and in Python 0.5"):
        read(**parts)
    with pytest.warns(hp.InputWarning, match="'1/2' is 0"):
        model = read(strict=False, **parts)
    assert_same_rises(model, lambda mu=1: poisson(DATA, 2 * (mu * SIGNAL + TOPS)), [{"mu": 2}])


def test_in_pyhf_the_luminosity_scales_every_sample_and_varies_those_normalised_by_theory(read):
    def nll(mu=1, lumi=2):
        return poisson(DATA, mu * lumi * SIGNAL + 2 * TOPS) + (lumi - 2) ** 2 / (2 * 0.2**2)

    assert_same_rises(read(), nll, [{"mu": 1.5, "lumi": 2.3}])
    assert read(measurement="exact").parameters["lumi"].fixed


def test_stated_constraint_types_and_threshold(read):
    config = '<StatErrorConfig RelErrorThreshold="0.05" ConstraintType="Poisson"/>'
    top = '<StatError Activate="True" HistoName="errors"/>'
    top += '<ShapeSys Name="s" HistoName="errors" ConstraintType="Gaussian"/>'
    model = read(config=config, top=top)
    assert [model.parameters[f"staterror_sr[{i}]"].fixed for i in (0, 1)] == [False, True]

    def nll(**values):
        g, s = values.get("staterror_sr[0]", 1), values.get("s[1]", 1)
        return poisson(DATA, 2 * SIGNAL + 2 * TOPS * [g, s]) + poisson(100, 100 * g) + (s - 1) ** 2 / (2 * 0.02**2)

    assert_same_rises(model, nll, [{"staterror_sr[0]": 1.2, "s[1]": 0.97}])


def test_settings_take_the_names_that_root_uses(read):
    settings = """<ParamSetting Const="True">Lumi gamma_stat_sr_bin_1 alpha_absent</ParamSetting>
    <ParamSetting Val="0.3">alpha_a</ParamSetting><ConstraintTerm Type="Uniform">b</ConstraintTerm>"""
    top = '<StatError Activate="True"/><OverallSys Name="a" High="1.1" Low="0.9"/>'
    top += '<OverallSys Name="b" High="2" Low="0.5"/>'
    parameters = read(settings=settings, top=top).parameters
    assert {name for name, parameter in parameters.items() if parameter.fixed} == {"lumi", "staterror_sr[1]"}
    assert (parameters["a"].value, parameters["b"].constraint) == (0.3, None)


def test_functions(read):
    model = read(functions='<Function Name="f" Expression="mu*mu+@1" Dependents="mu[1,0,10], k[0.5,0,2]"/>', factor="f")
    assert_same_rises(
        model, lambda mu=1, k=0.5: poisson(DATA, 2 * (mu**2 + k) * SIGNAL + 2 * TOPS), [{"mu": 2, "k": 1}]
    )


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": '<OveralSys Name="a"/>'}, r"sr\.xml, line 7: .*did you mean 'OverallSys'"),
        ({"top": '<OverallSys Name="a" Hihg="1.1" Low="0.9"/>'}, "did you mean 'High'"),
        ({"top": '<OverallSys Name="a" High="1,1" Low="0.9"/>'}, "must be a number"),
        ({"top": '<StatError Activate="yes"/>'}, "must be True or False"),
        ({"top": '<ShapeSys Name="a" HistoName="eror"/>'}, "line 7: .*did you mean 'sr/errors'"),
        ({"top": '<ShapeSys Name="a" HistoName="three" HistoPath=""/>'}, "has 3 bins, but the channel has 2"),
        ({"top": '<OverallSys Name="a" High="2" Low="0"/>'}, "scales the yield to 0.*strict=False"),
        ({"top": "<OverallSys"}, "line 7: not valid XML"),
        ({"top": "<a>" * 1000}, "nested beyond the limit"),
        ({"factor": "mu&unknown;"}, "undefined entity"),
        ({"factor": "nu"}, r"top\.xml, line 4: unknown parameter of interest"),
        ({"settings": '<ConstraintTerm Type="Gamma">a</ConstraintTerm>'}, "needs a positive RelativeUncertainty"),
        ({"measurement": "exakt"}, "did you mean 'exact'"),
        ({"basedir": "elsewhere"}, "line 3: elsewhere"),
        ({"defaults": "ROOT"}, "did you mean 'root'"),
    ],
)
def test_faults_are_named_with_their_line(read, parts, message):
    with pytest.raises(hp.InputError, match=message):
        read(**parts)


@pytest.mark.parametrize("entity", ['"mu"', 'SYSTEM "secret.txt"'])
def test_entities_are_not_expanded(tmp_path, entity):
    save(tmp_path / "secret.txt", "secret")
    text = f"<!DOCTYPE Combination [<!ENTITY e {entity}>]><Combination><Input>&e;</Input></Combination>"
    with pytest.raises(hp.InputError, match="entities, are not read"):
        hp.read(save(tmp_path / "top.xml", text))


def test_a_file_cannot_include_itself(tmp_path):
    with pytest.raises(hp.InputError, match="expected a HistFactory <Channel> file"):
        hp.read(save(tmp_path / "top.xml", TOP.format(functions="", settings="").replace("config/sr", "top")))


@pytest.mark.filterwarnings("ignore::hepprof.errors.InputWarning")
def test_any_damage_gives_a_model_or_an_input_error(read, tmp_path):
    read(
        functions='<Function Name="f" Expression="2*mu" Dependents="mu[1,0,5]"/>',
        settings='<ParamSetting Const="True" Val="1">alpha_a</ParamSetting>',
        config='<StatErrorConfig RelErrorThreshold="0.01" ConstraintType="Poisson"/>',
        top='<OverallSys Name="a" High="1.1" Low="0.9"/><StatError Activate="True"/>'
        '<ShapeSys Name="s" HistoName="errors"/><HistoSys Name="h" HistoNameHigh="data" HistoNameLow="signal"/>',
        factor="f",
    )
    rng, refused = random.Random(1), 0
    words = [
        "",
        "0",
        "-1",
        "1e308",
        "1e-320",
        "nan",
        "mu",
        "a",
        "sr",
        "..",
        "/",
        "x" * 300,
        "&#10;",
        "<",
        "a[1,2",
        "True",
    ]
    for _ in range(300):
        path = tmp_path / "config" / rng.choice(["top.xml", "sr.xml"])
        text = path.read_text()
        start, end = rng.choice(list(re.finditer(r'(?<==")[^"]*|(?<=>)[^<\s]+|<\w[^<]*/>', text))).span()
        path.write_text(text[:start] + rng.choice(words) + text[end:])
        try:
            hp.read(tmp_path / "config/top.xml")
        except hp.InputError:
            refused += 1
        path.write_text(text)
    assert 50 < refused < 280
