"""ROOT's expression syntax, and its meaning. The values were printed by `RooFormulaVar` of ROOT 6.38."""

import numpy as np
import pytest

import hepprof as hp
from hepprof.formula.compile.program import Program
from hepprof.formula.root_syntax import fold, parse_syntax
from hepprof.io.root.formulas import root_formula

ARGUMENTS = {"a": 2.5, "b": -1.5, "n": 3.0}
PLAIN = {
    "-@0^2": -6.25, "2^3^2": 512, "@0^-@2*2": 0.128, "@0^-@2^2": 0.000262144, "2**3": 8, "1/2^2": 0.25, "2^2/8": 0.5,
    "7%3": 1, "4/2": 2, "!@0^0": 0, "!@0+1": 1, "abs(@1)": 1.5, "sq(3)/2": 4.5, "pow(3,1)/2": 1.5,
    "TMath::Max(@0,1.)": 2.5, "sign(2,@1)": -2, "TMath::Sign(3.,@1)": -3, "double(1)/2": 0.5, "1e2/8": 12.5,
    "0x10": 16, "e": 2.718281828459, "pi": 3.14159265359, "sqrt2": 1.414213562373, "ln10": 2.302585092994,
    "loge": 0.4342944819033, "true": 1, "TMath::E()": 2.718281828459, "log2(8)": 3, "fmod(-7.5,2)": -1.5,
    "round(@0)": 3, "TMath::Nint(@0)": 2, "TMath::Nint(@1)": -2, "TMath::Nint(@2+.5)": 4, "ceil(@1)": -1,
    "int(@1)": -1, "5&3": 1, "5|3": 7, "1<<3": 8, "~5": -6, "@0&&@1": 1, "(@0>0)&(@1>0)": 0, "@0>0|@1>0": 1,
    "@1>0?1:@0>0?2:3": 2, "TMath::Gaus(@0)": 0.04393693362341, "TMath::Gaus(@0,1,2,1)": 0.1505687160774,
    "TMath::BreitWigner(@0,1,2)": 0.09794150344117, "TMath::Floor(@0)/4": 0.5, "a*x[1]": -3.75, "@0--@1": 1,
    "@0*-@1^2": -5.625, "2^sq(2)": 16, "binomial(5,2)": 10, "cbrt(@1)": -1.144714242553,
    "TMath::Hypot(@0,@1)": 2.915475947423, "TMath::ACosH(@0)": 1.566799236972, "TMath::ATanH(1/@0)": 0.4236489301936,
    "TMath::Gamma(@0)": 1.329340388179, "TMath::Gamma(@1)": 2.363271801207, "TMath::LnGamma(@0/100)": 3.674956947385,
    "TMath::Beta(@0,@2)": 0.05079365079365, "TMath::Factorial(5)": 120, "TMath::Freq(@1)": 0.06680720126886,
    "ROOT::Math::normal_cdf(@0,2,1)": 0.7733726476231, "ROOT::Math::normal_cdf_c(@0,2,1)": 0.2266273523769,
    "ROOT::Math::gaussian_pdf(@0,2,1)": 0.1505687160774, "ROOT::Math::breitwigner_pdf(@0,2,1)": 0.09794150344117,
    "TMath::CauchyDist(@0,1,2)": 0.1018591635788, "TMath::Poisson(@0,@2)": 0.2335304319823,
    "TMath::Poisson(0,@2)": 0.04978706836786, "TMath::GammaDist(@0,@2,1,2)": 0.06642654647921,
    "TMath::LogNormal(@0,@2,1,2)": 0.08824716027135, "TMath::Range(0.,2.,@0)": 2,
    "TMath::ATan2(@0,@1)": 2.111215827065, "TMath::Erf(@1)": -0.9661051464753, "TMath::TwoPi()": 6.28318530718,
    "TMath::Voigt(@0,1,2,5)": 0.0626864260362,
}  # fmt: skip
SURPRISING = {
    "1/2*@0": 0, "@0^(1/2)": 1, "-7/2": -3, "-7%3": -1, "abs(-3)/2": 1, "(@0>0)/2": 0, "min(1,2)/2": 0,
    "TMath::Sign(3,@1)/2": -1, "int(@0)/4": 0, "(@0>0?1:2)/4": 0, "010": 8, "0<@0<2": 1, "@0==2.5==1": 1,
    "~(@0>0)": -2, "c": 299792458, "g": 6.6743e-11, "h": 6.62607015e-34, "k": 1.380649e-23, "r": 8.314462618153,
    "sigma": 5.670373e-08, "eg": 0.5772156649015,
}  # fmt: skip


def value(text, **options):
    formula = root_formula(text, [(name, hp.Parameter(name, 0.0)) for name in ARGUMENTS], **options)
    return Program([formula], list(ARGUMENTS))(np.array(list(ARGUMENTS.values())))[0]


def test_formulas_mean_what_they_mean_to_root():
    for text, expected in PLAIN.items():
        assert value(text) == pytest.approx(expected, rel=1e-5 if "Voigt" in text else 1e-11), text


def test_surprising_readings_are_refused_unless_asked_for():
    for text, expected in SURPRISING.items():
        with pytest.raises(hp.FormulaError, match="strict=False"):
            value(text)
        reports = []
        assert value(text, strict=False, report=reports.append) == pytest.approx(expected, rel=1e-11, abs=0), text
        assert len(reports) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1/2*@0", "'1/2' is 0, and in Python 0.5"),
        ("@0%2", "write fmod"),
        ("@0&@1", "write && for"),
        ("@3", "not among the 3 arguments"),
        ("x[a]", "index must be a whole number"),
        ("sqrt(1,2)", "does not take 2"),
        ("TMath::Sqr(a)", "did you mean 'sqrt'"),
        ("a?1", "has no ':'"),
        ("1/0", "division by zero"),
        ("1<<99999999999", "bits of constants"),
        ('gSystem->Exec("ls")', "expected a value"),
        ("(" * 200 + "1" + ")" * 200, "nesting"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(hp.FormulaError, match=message):
        value(text)


def test_a_long_sum_needs_no_recursion():
    assert value("+".join(["@0"] * 3000)) == 7500


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("f&0x4!=0", "&(f,!=(0x4,0))"),
        ("a|b>>1+c", "|(a,>>(b,+(1,c)))"),
        ("Sum$(Jet.pt[]>30)", "Sum$(>([](Jet.pt),30))"),
        ("jets[n-1].p4.x[0]", "[]([](jets.p4.x,-(n,1)),0)"),
        ("not a<b and `c d`**2", "&&(!(<(a,b)),^(c d,2))"),
    ],
)
def test_syntax_trees(text, tree):
    assert fold(parse_syntax(text), lambda node, parts: node.label + f"({','.join(parts)})" * bool(parts)) == tree


def test_an_argument_may_have_any_name():
    formula = root_formula("2*qcd-scale", [("qcd-scale", hp.Parameter("k", 1.0))])
    assert Program([formula], ["k"])(np.array([4.0]))[0] == 8
