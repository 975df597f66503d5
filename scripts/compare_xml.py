"""Compare hepprof's reading of HistFactory XML with ROOT's, on random measurements.

    python scripts/compare_xml.py --root-python "micromamba run -n root python" [--count 100] [--keep FILE]

ROOT builds each measurement's workspace and evaluates -ln L at random points. hepprof must agree on the parameters,
their ranges and the differences of -ln L, for the XML as written here and as ROOT's `PrintXML` writes it again.
`--keep` saves the measurements with ROOT's values, which is how `tests/data/histfactory/root.json` is made.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

TOLERANCE = 2e-5  # ROOT keeps the total MC error of a bin in 32 bits
START = ' Val="1.2"'
SAMPLES, SYSTEMATICS = ("signal", "top", "fakes"), ("jes", "pdf", "lumi", "k")


class Measurement:
    """A random measurement: `files` of XML, and `histograms` as contents and errors."""

    def __init__(self, seed):
        self.random, self.histograms = np.random.default_rng(seed), {}
        self.shape = (2, 3) if self.chance(0.15) else (int(self.random.integers(1, 4)),)
        self.has_function = self.chance(0.3)
        self.shared_errors = self.histogram(self.random.uniform(0.02, 0.15, self.shape))
        names = self.random.permutation(["sr", "cr"])[: self.random.integers(1, 3)]
        self.files = {f"{name}.xml": self.channel(name) for name in names}
        self.files["top.xml"] = self.top(names)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def histogram(self, values, errors=None):
        name = f"h{len(self.histograms)}"
        self.histograms[name] = np.round([values, np.sqrt(abs(values)) if errors is None else errors], 3).tolist()
        return name

    def top(self, channels):
        settings = [
            self.pick("", '<ParamSetting Const="True">Lumi alpha_absent</ParamSetting>'),
            self.pick("", '<ParamSetting Const="True" Val="0.4">alpha_jes</ParamSetting>'),
            self.pick("", '<ParamSetting Const="True">gamma_stat_sr_bin_0 k</ParamSetting>'),
            self.pick(
                "", '<ParamSetting Const="False">Lumi</ParamSetting>', '<ParamSetting Const="true">j</ParamSetting>'
            ),
        ]
        for name in self.random.permutation(SYSTEMATICS)[: self.random.integers(3)]:
            kind = self.pick("Gamma", "LogNormal", "Uniform", "NoConstraint")
            size = ' RelativeUncertainty="0.4"' * (kind != "NoConstraint")
            settings.append(f'<ConstraintTerm Type="{kind}"{size}>{name}</ConstraintTerm>')
        expression = self.pick("g*g+c", "g>1?sq(g):c*g", "TMath::Exp(-g)*pi^c")
        function = f'<Function Name="f" Expression="{expression}" Dependents="g[0,3],c[0.5]"/>' * self.has_function
        inputs = "".join(f"<Input>{name}.xml</Input>" for name in channels)
        lumi = self.pick("", 'Lumi="1"', 'Lumi="1.5"') + self.pick("", ' LumiRelErr="0"', *[' LumiRelErr="0.03"'] * 2)
        measurement = f'<Measurement Name="m" {lumi}><POI>mu</POI>{"".join(settings)}</Measurement>'
        return f'<Combination OutputFilePrefix="out">{function}{inputs}{measurement}</Combination>'

    def channel(self, name):
        threshold = self.pick("", ' RelErrorThreshold="0"', ' RelErrorThreshold="0.08"')
        kind = self.pick("", ' ConstraintType="Gaussian"', ' ConstraintType="Poisson"', ' ConstraintType="Gauss"')
        config = self.pick("", *[f"<StatErrorConfig{threshold}{kind}/>"] * 2)
        data = self.histogram(self.random.poisson(150, self.shape))
        samples = "".join(self.sample(name, sample) for sample in SAMPLES)
        return f'<Channel Name="{name}" InputFile="h.root"><Data HistoName="{data}"/>{config}{samples}</Channel>'

    def sample(self, channel, name):
        random, shape = self.random, self.shape
        nominal = random.uniform(100, 150, shape) if name == "top" else random.uniform(-2, 8, shape)
        nominal *= (random.random(shape) > 0.2) | (name == "top")
        parts = ['<NormFactor Name="mu" Val="1" Low="0" High="9"/>'] * (name == "signal")
        if self.chance(0.7):
            errors = f' HistoName="{self.histogram(random.uniform(0, 0.15, shape))}"' * self.chance(0.3)
            parts.append(f'<StatError Activate="{self.pick("True", "True", "False")}"{errors}/>')
        parts.append(
            f'<OverallSys Name="of_{name}" High="1.05" Low="{0 if name == SAMPLES[2] and self.chance(0.2) else 0.97}"/>'
        )  # ROOT fails if it drops them all
        for systematic in SYSTEMATICS:
            if self.chance(0.4):
                high, low = random.uniform(0.85, 1.2, 2).round(3)
                parts.append(f'<OverallSys Name="{systematic}" High="{high}" Low="{low}"/>')
            if self.chance(0.25):
                high, low = (self.histogram(nominal + random.uniform(-3, 3, shape)) for _ in range(2))
                parts.append(f'<HistoSys Name="{systematic}" HistoNameHigh="{high}" HistoNameLow="{low}"/>')
        if self.chance(0.4):
            factor = self.pick("k", "k", "alpha_pdf" if name == "fakes" else "k", "f" if self.has_function else "j")
            parts.append(
                f'<NormFactor Name="{factor}"{self.pick("", *[START] * 3)} Low="0.2" High="{self.pick(2, 3)}"/>'
            )
        if self.chance(0.3):
            errors = self.histogram(random.uniform(0.02, 0.6, shape) * (random.random(shape) > 0.2))
            kind = self.pick("", ' ConstraintType="Poisson"')
            parts.append(f'<ShapeSys Name="own_{channel}" HistoName="{errors}"{kind}/>')
        if self.chance(0.2):
            parts.append(f'<ShapeSys Name="shared" HistoName="{self.shared_errors}" ConstraintType="Poisson"/>')
        if self.chance(0.2):
            start = f' HistoName="{self.histogram(random.uniform(0.5, 2, shape))}"' * self.chance(0.5)
            constant = self.pick("", "", ' Const="True"')
            parts.append(f'<ShapeFactor Name="free"{start}{constant}/>')
        theory = self.pick("", ' NormalizeByTheory="True"', ' NormalizeByTheory="False"')
        histogram = self.histogram(nominal, random.uniform(0, 0.15, shape) * abs(nominal))
        return f'<Sample Name="{name}" HistoName="{histogram}"{theory}>{"".join(parts)}</Sample>'


def write_case(case, folder):
    import boost_histogram as bh
    import uproot

    folder.mkdir()
    for name, text in case["files"].items():
        (folder / name).write_text(text)
    with uproot.recreate(folder / "h.root") as file:
        for name, (values, errors) in case["histograms"].items():
            axes = [bh.axis.Variable(np.arange(size + 1) ** 2) for size in np.shape(values)]
            histogram = bh.Histogram(*axes, storage=bh.storage.Weight())
            histogram.view().value, histogram.view().variance = values, np.square(errors)
            file[name] = histogram


def evaluate_in_root(folders):
    """Runs in ROOT's Python, and leaves `root.json` and the XML of `PrintXML` in each folder."""
    import os

    import ROOT

    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    factory, random = ROOT.RooStats.HistFactory, np.random.default_rng(0)
    for folder in folders:
        os.chdir(folder)
        measurements = factory.ConfigParser().GetMeasurementsFromXML("top.xml")
        measurement = measurements[0]
        measurement.PrintXML("printed")
        measurement.CollectHistograms()
        workspace = factory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurement)
        config, data = workspace["ModelConfig"], workspace["obsData"]
        # As in RooStats' calculators, but for a Gamma term, whose count ROOT gives too narrow a range.
        measured = [item for item in config.GetGlobalObservables() if not item.GetName().startswith("nom_beta")]
        nll = config.GetPdf().createNLL(data, GlobalObservables=ROOT.RooArgSet(ROOT.RooArgList(measured)))
        free = [variable for variable in config.GetPdf().getParameters(data) if not variable.isConstant()]
        ranges = {variable.GetName(): [variable.getVal(), variable.getMin(), variable.getMax()] for variable in free}
        start, points = nll.getVal(), []
        for spread in (0.1, 0.5, 1.0):
            point = {}
            for variable in free:
                value, lower, upper = ranges[name := variable.GetName()]
                step = (
                    spread * (2 if name.startswith("alpha") else 0.1 if name == "Lumi" else 0.3) * random.uniform(-1, 1)
                )
                variable.setVal(point.setdefault(name, float(np.clip(round(value + step, 3), lower, upper))))
            if np.isfinite(rise := nll.getVal() - start):
                points.append({"values": point, "rise": rise})
        Path("root.json").write_text(json.dumps({"parameters": ranges, "points": points}))


def our_name(name, model):
    if name in model.parameters:
        return name
    if match := re.fullmatch(r"gamma_(.+?)_bin_([0-9]+)(?:_([0-9]+))?", name):
        index = int(match[2]) if match[3] is None else 3 * int(match[2]) + int(match[3])
        return f"{re.sub('^stat_', 'staterror_', match[1])}[{index}]"
    return "lumi" if name == "Lumi" else name.removeprefix("alpha_")


def differences(path, root):
    """What differs between hepprof's model of an XML file and ROOT's values for it."""
    import hepprof as hp

    with warnings.catch_warnings(action="ignore", category=hp.InputWarning):
        model = hp.read(path, strict=False)
    ours = {name: [p.value, *p.limits] for name, p in model.parameters.items() if not p.fixed}
    theirs = {our_name(name, model): settings for name, settings in root["parameters"].items()}
    if ours.keys() != theirs.keys():
        yield f"only one has these free: {sorted(ours.keys() ^ theirs.keys())}"
        return
    for name, settings in theirs.items():
        # ROOT's cap on a ShapeFactor is not stated in the file, and hepprof sets none.
        if not np.allclose(
            settings[: 2 if name.startswith("free") else 3], ours[name][: 2 if name.startswith("free") else 3]
        ):
            yield f"{name} has the start and range {ours[name]}, and in ROOT {settings}"
    for point in root["points"]:
        values = {our_name(name, model): value for name, value in point["values"].items()}
        values = {name: float(np.clip(value, *model.parameters[name].limits)) for name, value in values.items()}
        rise = hp.nll(model, values) - hp.nll(model, {})
        if not abs(rise - point["rise"]) <= TOLERANCE * max(1, abs(rise)):
            yield f"-ln L rises by {rise:.6f}, and in ROOT by {point['rise']:.6f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root-python", default="python", help="the command that runs a Python with ROOT")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first measurement")
    parser.add_argument("--keep", type=Path, help="a JSON file for the measurements and ROOT's values")
    options = parser.parse_args()
    made = {seed: Measurement(seed) for seed in range(options.seed, options.seed + options.count)}
    cases, failed = {seed: {"files": m.files, "histograms": m.histograms} for seed, m in made.items()}, 0
    with tempfile.TemporaryDirectory() as scratch:
        folders = {seed: Path(scratch, str(seed)) for seed in cases}
        for seed, case in cases.items():
            write_case(case, folders[seed])
        command = [*shlex.split(options.root_python), __file__, "--in-root", *map(str, folders.values())]
        if (ran := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            sys.exit(f"ROOT failed:\n{ran.stdout[-2000:]}{ran.stderr[-2000:]}")
        for seed, case in cases.items():
            case["root"] = json.loads((folders[seed] / "root.json").read_text())
            found = list(differences(folders[seed] / "top.xml", case["root"]))
            # PrintXML leaves out the values of parameters, and that a ShapeFactor is constant.
            if not re.search(r'Val="0\.4"|<ShapeFactor[^>]*Const', "".join(case["files"].values())):
                found += [f"printed: {text}" for text in differences(folders[seed] / "printed/m.xml", case["root"])]
            failed += bool(found)
            for text in found:
                print(f"seed {seed}: {text}")
    if options.keep:
        options.keep.write_text(
            "[\n" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases.values()) + "\n]\n"
        )
    print(f"{len(cases) - failed} of {len(cases)} measurements agree with ROOT")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(evaluate_in_root(sys.argv[2:]) if sys.argv[1:2] == ["--in-root"] else main())
