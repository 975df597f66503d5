"""Measure many cross-sections at once, with many systematics, and give the cost in fits of the same model."""

import argparse
import sys
import time

import numpy as np

import hepprof as hp


def differential_measurement(quantities, systematics, seed, channels=4):
    """Each channel has two bins for each cross-section, and every systematic acts on every channel.

    Half of the systematics change the shapes of the backgrounds, a tenth those of the signals, and the rest rates.
    All are a little asymmetric, and every sample has MC statistics.
    """
    random, bins = np.random.default_rng(seed), np.arange(2 * quantities)
    strengths = [hp.Parameter(f"r{k}", 1.0) for k in range(quantities)]
    names = [f"np{k}" for k in range(systematics)]
    of_backgrounds, of_signals, of_rates = np.split(names, [systematics // 2, 6 * systematics // 10])

    def sample(name, nominal, shapes, scale=1.0):
        waves = np.cos(
            random.uniform(0, 12, (len(shapes), 1)) * bins / len(bins) + random.uniform(0, 6, (len(shapes), 1))
        )
        changes = random.normal(0, 0.004, (len(shapes), 1)) * waves * nominal
        own = [
            hp.HistoSys(str(key), nominal + change, nominal - random.uniform(0.8, 1.2) * change)
            for key, change in zip(shapes, changes, strict=True)
        ]
        chosen = of_rates[random.random(len(of_rates)) < 0.2]
        own += [hp.NormSys(str(key), 1 + abs(random.normal(0, 0.004))) for key in chosen]
        return hp.Sample(
            name, nominal, scale=scale, systematics=own, variances=nominal / 20, mc_stat=isinstance(scale, float)
        )

    parts = []
    for number in range(channels):
        falling = np.geomspace(2e4, 1e3, len(bins))
        response = np.exp(-0.5 * ((bins[:, None] - 0.5) / 2 - np.arange(quantities)) ** 2 / 0.4**2)
        response = np.where(response > 1e-3, response, 0.0) * falling[:, None]
        samples = [sample(f"signal{k}", response[:, k], of_signals, r) for k, r in enumerate(strengths)]
        samples += [sample(f"background{k}", 0.2 * falling, of_backgrounds[k::2]) for k in range(2)]
        parts.append(hp.TemplateChannel(f"region{number}", sum(s.nominal for s in samples), samples))
    return hp.toy(hp.Model(parts, poi=strengths), seed=seed)


def timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - start


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantities", type=int, default=50)
    parser.add_argument("--systematics", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    hp.measure(differential_measurement(3, 20, 0), workers=1)  # loads the kernels
    model = differential_measurement(options.quantities, options.systematics, options.seed)
    hp.fit(model)  # lays the model out, which is paid once and is not part of a fit
    fit = min(timed(hp.fit, model)[1] for _ in range(3))
    strengths = [model.parameters[name] for name in model.pois]
    total = sum(strengths)
    print("| Job | CPU s | Fits' time | Largest rise of -2 ln L at a checked end, less 1 |")
    print("|---|---|---|---|")
    print(f"| one fit with errors | {fit:.2f} | 1 | |")
    for job, quantities in (
        ("cross-sections", {r.name: r for r in strengths}),
        ("shares of their sum", {f"share of {r.name}": r / total for r in strengths}),
    ):
        result, seconds = timed(hp.measure, model, quantities, workers=1)
        miss = max(abs(rise - 1) for rise in rises(model, quantities, result))
        print(f"| {len(quantities)} {job} | {seconds:.1f} | {seconds / fit:.0f} | {miss:.0e} |")
        if miss > 5e-3:
            sys.exit("an interval does not end where -2 ln L has risen by 1")


def rises(model, quantities, result):
    """By a scan of their own, at the ends of the first and the last interval."""
    names = list(quantities)
    for name in (names[0], names[-1]):
        yield from hp.scan(model, quantities[name], result.intervals[name], workers=1).twice_delta_nll


if __name__ == "__main__":
    main()
