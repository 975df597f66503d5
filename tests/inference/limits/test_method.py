

@pytest.mark.parametrize(("background", "expected"), [(1000, "profile"), (2, "feldman-cousins")])
def test_a_penalty_is_not_taken_for_few_events(background, expected):
    mu = hp.Parameter("mu", 1.0)
    samples = [hp.Sample("s", [background], scale=mu), hp.Sample("b", [background])]
    parts = [hp.TemplateChannel("sr", [3 * background], samples), hp.Penalty("size", background * mu**2 / 20)]
    assert hp.interval(hp.Model(parts, poi="mu"), workers=1).method == expected
