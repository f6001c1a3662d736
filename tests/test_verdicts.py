import collections

import numpy as np
import pytest
import scipy.stats

from reglab.study import verdicts
from reglab.study.config import Comparison, Criterion
from reglab.study.plan import Entry
from reglab.study.results import Result
from reglab.study.trials import Trial

NOISE = np.array([0.3, -0.2, 0.1, -0.4, 0.25, -0.05])
SEEDS = 10 * np.arange(1.0, 7)  # far larger than any effect, so only pairing can see one


def result(**metrics):
    """From arrays of [settings, seeds]. NaN in the first marks a run that diverged."""
    grids = {name: np.atleast_2d(values) for name, values in metrics.items()}
    first = next(iter(grids.values()))
    made = Result(Entry("", "", "", [{}] * len(first), []), tuple(range(first.shape[1])))
    for index, value in np.ndenumerate(first):
        scores = {} if np.isnan(value) else {name: grid[index] for name, grid in grids.items()}
        made.trials[index] = Trial("", 0, scores | {"diverged": int(np.isnan(value))})
    return made


def verdict(arm, control, **keys):
    keys = keys if "above" in keys else {"below": "control"} | keys
    criterion = Criterion(claim="", all=[Comparison(metric="x", arm="arm", **keys)])
    arms = {"arm": result(x=arm), "control": result(x=control)}
    return next(verdicts.judge([criterion], [""], arms)).verdict


@pytest.mark.parametrize(
    "arm, keys, expected",
    [
        (SEEDS + NOISE - 1, {}, "met"),
        (SEEDS + NOISE + 1, {}, "not met"),
        (SEEDS + NOISE, {}, "inconclusive"),
        (SEEDS, {}, "not met"),
        (SEEDS + NOISE + 1, {"above": "control"}, "met"),
        (SEEDS + NOISE - 1, {"above": "control"}, "not met"),
        (SEEDS + NOISE, {"above": "control", "margin": 1}, "met"),
        (SEEDS + NOISE + 2, {"margin": 1}, "not met"),
        (SEEDS / 3 + NOISE, {"factor": 0.5}, "met"),
        (SEEDS / 1.5 + NOISE, {"factor": 0.5}, "not met"),
        (SEEDS / 2 + NOISE, {"factor": 0.5}, "inconclusive"),
        (SEEDS * 3 + NOISE, {"above": "control", "factor": 2}, "met"),
        (SEEDS * 1.5 + NOISE, {"above": "control", "factor": 2}, "not met"),
        (NOISE, {"below": 1.0}, "met"),
        (NOISE, {"above": 1.0}, "not met"),
        (NOISE, {"worst": True}, "met"),
        (SEEDS + 100, {"worst": True}, "not met"),
        (np.r_[0, SEEDS[1:] / 9], {"factor": 1}, "inconclusive"),
        (np.r_[SEEDS[:5] - 9, 61], {}, "met"),
        (np.r_[SEEDS[:5] - 9, 61], {"worst": True}, "inconclusive"),
    ],
)
def test_known_effects_get_their_verdicts(arm, keys, expected):
    assert verdict(arm, SEEDS, **keys) == expected


def test_no_effect_is_called_one_as_rarely_as_the_interval_promises(rng):
    comparison = Comparison(metric="x", arm="arm", below="control")
    draws = rng.normal(size=(2000, 2, 5))
    counts = collections.Counter(verdicts.compare(comparison, *pair).verdict for pair in draws)
    assert 30 < counts["met"] < 70
    assert 30 < counts["not met"] < 70
    found = verdicts.compare(comparison, *draws[0]).interval
    assert found[1:] == pytest.approx(scipy.stats.ttest_rel(*draws[0]).confidence_interval())


def test_the_worst_seed_is_rarely_called_better_by_chance(rng, monkeypatch):
    monkeypatch.setattr(verdicts, "SWAPS", 500)
    comparison = Comparison(metric="x", arm="arm", below="control", worst=True)
    found = [verdicts.compare(comparison, *pair).verdict for pair in rng.normal(size=(200, 2, 8))]
    assert found.count("met") <= 8  # resampling the pairs gives about 20


def test_too_few_seeds_and_diverged_runs_never_flatter_an_arm():
    assert verdict(SEEDS[:4] - 1, SEEDS[:4]) == "inconclusive"
    lost = np.r_[np.nan, SEEDS[1:]]
    assert verdict(lost - 1, SEEDS) == "not met"
    assert verdict(SEEDS - 1, lost) == "met"
    assert verdict(SEEDS + 1, lost) == "inconclusive"


def test_all_and_any_combine_and_a_sweep_repeats_a_criterion():
    arms = {"a@p": 0, "b@p": 1, "a@q": 2, "b@q": 1}
    arms = {name: result(x=SEEDS + shift) for name, shift in arms.items()}
    less, more = (Comparison(metric="x", arm="a", **{side: "b"}) for side in ("below", "above"))
    pinned = Comparison(metric="x", arm="a@p", below="a@q")
    groups = [{"all": [less, more]}, {"any": [less, more]}, {"all": [less], "any": [pinned]}]
    criteria = [Criterion(claim="", **group) for group in [*groups, {"all": [pinned]}]]
    found = [judgement.verdict for judgement in verdicts.judge(criteria, ["p", "q"], arms)]
    assert found == ["not met", "not met", "met", "met", "met", "not met", "met"]


def test_equal_training_loss_is_read_off_the_controls_grid():
    ones = np.ones(5)
    control = result(x=np.outer([10, 30, 20], ones), fit=np.outer([1, 3, 2], ones))
    found = control.interpolate("x", "fit", np.array([0.5, 1, 1.5, 2.75, 4]))
    np.testing.assert_allclose(found, [np.nan, 10, 15, 27.5, np.nan])
    comparison = Comparison(metric="x", arm="arm", below="control", at_equal="fit")
    arms = {"arm": result(x=20 * ones, fit=2.5 * ones), "control": control}
    (judgement,) = verdicts.judge([Criterion(claim="", all=[comparison])], [""], arms)
    assert (judgement.verdict, judgement.findings[0].interval[0]) == ("met", -5)


def test_the_choice_follows_the_tuning_seeds_and_shuns_divergence():
    scores = np.array([[0, np.nan, 0], [2, 2, 0], [1, 2, 9], [3, 3, 0]])
    arm = result(validation_loss=scores, validation_accuracy=scores)
    arm.choose("validation_loss", 2)
    assert arm.choice == 2
    arm.choose("validation_accuracy", 2)
    assert arm.choice == 3
