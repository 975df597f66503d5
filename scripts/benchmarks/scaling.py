"""Time and memory of a fit with 20 samples and 500 systematics, for 1,000 and for 10,000 bins."""

import resource
import sys
import time

import numpy as np

import hepprof as hp

SAMPLES, SYSTEMATICS, PER_SAMPLE = 20, 500, 100


def synthetic(bins):
    random, x = np.random.default_rng(1), np.linspace(0, 1, bins)
    samples, total = [], np.zeros(bins)
    for index in range(SAMPLES):
        nominal = 5 * np.exp(-(((x - 0.5) / 0.05) ** 2)) if index == 0 else 8 * np.exp(-random.uniform(0, 3) * x)
        systematics = []
        for number in (index * SYSTEMATICS // SAMPLES + np.arange(PER_SAMPLE)) % SYSTEMATICS:
            shift = 0.03 * np.sin(random.uniform(1, 30) * x + random.uniform(0, 6))
            systematics.append(hp.HistoSys(f"s{number}", nominal * (1 + shift), nominal * (1 - 0.8 * shift)))
        scale = hp.Parameter("mu", 1.0) if index == 0 else 1
        samples.append(hp.Sample(f"p{index}", nominal, scale=scale, systematics=systematics, variances=0.1 * nominal))
        total += nominal
    return hp.Model([hp.TemplateChannel("all", random.poisson(total), samples)], poi="mu")


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    hp.fit(synthetic(10))
    seconds = []
    for bins in (1000, 10_000):
        model, declaring = timed(synthetic, bins)
        first, (fit, again) = timed(hp.fit, model)[1], timed(hp.fit, model)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(
            f"{bins} bins, {len(model.parameters)} parameters: declared in {declaring:.2f} s, first fit {first:.2f} s, "
            f"next {again:.2f} s, peak memory {peak:.2f} GB, mu = {fit.values['mu']:.3f} ± {fit.errors['mu']:.3f}"
        )
        seconds.append((first, again))
    print("ten times the bins cost {:.1f} times as much at first, and {:.1f} warm".format(*np.divide(*seconds[::-1])))


if __name__ == "__main__":
    main()
