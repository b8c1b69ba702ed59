import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares
from scipy.stats import gamma, norm

from ensembayes.experiments.inversion.seismic import cosine_baseline

STORED = Path(__file__).parents[1] / "fixtures" / "invert_v1" / "seismic"
ONE_LAYER = "seismic --prior-depth 200 --prior-velocity 2000 --noise-sd 0.02"
PRIOR_MEAN = np.array([200, 500, 1600, 2200, 1950, 2300, 2750, 3650.0])
PRIOR_SD = PRIOR_MEAN * np.repeat([0.15, 0.1], 4)


def by_latent(summary, statistic):
    return np.hstack([summary[f"depth_{statistic}"], summary[f"velocity_{statistic}"]])


def fit_one_site(times):
    def residuals(whitened):
        latents = PRIOR_MEAN + PRIOR_SD * whitened
        predicted = np.cumsum(2 * np.diff(latents[:4], prepend=0) / latents[4:])
        return np.append(np.nan_to_num(times - predicted) / [0.025, 0.05, 0.075, 0.1], whitened)

    fit = least_squares(residuals, np.zeros(8))
    return PRIOR_MEAN + PRIOR_SD * fit.x, fit.jac.T @ fit.jac


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("flags", ["--covariance factorised", "--covariance factorised --method uks", "--seed 0"])
def test_at_the_published_length_scale_each_site_is_fitted_on_its_own(invert, tmp_path, flags):
    times = np.array([[0.19, 0.55, 1.21, 1.55], [0.24, np.nan, 1.35, np.nan], [np.nan] * 4, [0.2, 0.35, 1.0, 1.3]])
    picks = pd.DataFrame(times, index=pd.Index([800, 0, 400, 1200], name="x"), columns=list("abcd"))
    picks.to_csv(tmp_path / "picks.csv")
    summary, output, errors = invert(f"seismic {flags} --data", tmp_path / "picks.csv")
    assert "6 missing picks" in output
    assert summary["converged"]
    assert not errors
    for site, mean, sd in zip(times, by_latent(summary, "mean"), by_latent(summary, "std"), strict=True):
        mode, precision = fit_one_site(site)
        variances = np.linalg.inv(precision).diagonal() if "factorised" not in flags else 1 / precision.diagonal()
        # 1,000 frequencies leave correlations of 0.02 between sites, and sigma points see the curve of 1 / velocity.
        assert (abs(mean - mode) < 0.15 * PRIOR_SD).all()
        np.testing.assert_allclose(
            sd, PRIOR_SD * np.sqrt(variances), rtol=0.01 if flags == "--covariance factorised" else 0.15
        )
    table = pd.read_csv(tmp_path / "run" / "posterior.csv")
    assert table["position_m"].tolist() == [800, 0, 400, 1200]
    np.testing.assert_allclose(table["velocity2_std"], by_latent(summary, "std")[:, 5])


@pytest.mark.filterwarnings("always")
def test_a_generated_survey_is_scored_against_its_truth(invert, tmp_path):
    summary, _, warning = invert("seismic --sites 40 --length-scale 3000 --frequencies 50 --covariance factorised")
    assert re.match(r"warning: the 95% bands of layer \d's \w+ hold only .*: use --covariance joint\n", warning)
    truth = summary["truth"]
    errors = np.array(summary["depth_mean"]) - truth["depth_true"]
    assert truth["depth_rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert truth["depth_coverage"] == pytest.approx((abs(errors) < 1.96 * np.array(summary["depth_std"])).mean())
    assert truth["depth_rmse"] < truth["depth_prior_rmse"]
    assert (tmp_path / "run" / "sections.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("figures")
def test_the_default_bands_hold_the_truth_without_a_warning(invert):
    summary, _, errors = invert("seismic --sites 600 --length-scale 3000 --seed 3")
    assert "warning" not in errors
    assert 0.9 < summary["truth"]["depth_coverage"] < 0.99
    assert 0.9 < summary["truth"]["velocity_coverage"] < 0.99


@pytest.mark.usefixtures("figures")
def test_stretches_of_a_line_give_the_fit_of_the_whole(invert, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    picks = pd.DataFrame({"x": 400 * rng.permutation(400), "t": rng.normal(0.2, 0.02, 400)})
    picks.loc[picks["x"] < 30_000, "t"] = np.nan
    picks.to_csv(tmp_path / "picks.csv", index=False)
    flags = f"{ONE_LAYER} --velocity-relative-sd 0.02 --length-scale 1500 --data", tmp_path / "picks.csv"
    parts = invert(*flags)[0]
    monkeypatch.setattr("ensembayes.experiments.inversion.seismic.kitchen_sinks._FEWEST_SITES", 400)
    whole = invert(*flags, out="whole")[0]
    assert parts["log_evidence"] is None
    assert whole["log_evidence"] is not None
    assert (abs(by_latent(parts, "mean") - by_latent(whole, "mean")) < 0.1 * by_latent(whole, "std")).all()
    np.testing.assert_allclose(by_latent(parts, "std"), by_latent(whole, "std"), rtol=0.02)


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("method", ["eks", "uks"])
def test_learned_noise_has_the_baselines_gamma_prior(invert, tmp_path, method):
    """With the earth all but known, the picks' errors are noise alone."""
    errors = np.array([0.06, -0.05, 0.07])
    pd.DataFrame({"x": [0, 400, 800], "t": 0.2 + errors}).to_csv(tmp_path / "picks.csv", index=False)
    flags = f"{ONE_LAYER} --depth-relative-sd 1e-4 --velocity-relative-sd 1e-4 --learn noise-sd --method {method}"
    sds = np.linspace(0.01, 0.1, 1000)
    densities = norm(0, sds).logpdf(errors[:, None]).sum(0) + gamma(6, scale=0.02 / 5).logpdf(sds)
    summary = invert(f"{flags} --data", tmp_path / "picks.csv")[0]
    assert summary["noise_sd"] == pytest.approx([sds[densities.argmax()]], rel=0.02)


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize(("r_hat", "ess", "converged"), [(1.01, 400, True), (1.03, 900, False), (1.005, 300, False)])
def test_chains_are_judged_by_the_packages_limits(invert, monkeypatch, r_hat, ess, converged):
    for name, value in ("r_hat", r_hat), ("effective_sample_size", ess):
        monkeypatch.setattr(cosine_baseline, name, lambda draws, value=value: draws.new_tensor([value]))
    summary, output, _ = invert(f"{ONE_LAYER} --sites 4 --method mcmc --bases 2 --burn-in 8 --draws 4")
    assert summary["converged"] is ("NOT CONVERGED" not in output) is converged


@pytest.mark.filterwarnings("always")
def test_short_chains_say_so_in_one_line_and_are_compared_with_eks(invert, figures):
    summary, output, errors = invert(f"{ONE_LAYER} --sites 12 --method mcmc --bases 4 --burn-in 8 --draws 6")
    (warning,) = (line for line in errors.splitlines() if not line.startswith("step"))
    assert warning.startswith("warning: the chains have not converged (R-hat")
    assert "NOT CONVERGED" in output
    eks, mean, sd = summary["eks"], np.ravel(summary["depth_mean"]), np.ravel(summary["depth_std"])
    r_squared = np.corrcoef(np.ravel(eks["depth_mean"]), mean)[0, 1] ** 2
    assert eks["depth_r_squared"] == pytest.approx([r_squared])
    assert eks["depth_relative_sd_error"] == pytest.approx([((np.ravel(eks["depth_std"]) - sd) / mean).mean()])
    scatters, histograms, _ = figures
    assert scatters.axes[0].get_title("left") == f"Depth 1: R² {r_squared:.2f}"
    assert sum(bar.get_height() for bar in histograms.axes[0].patches) == 12


@pytest.mark.usefixtures("figures")
@pytest.mark.filterwarnings("always")
def test_times_that_the_priors_cannot_explain_give_a_warning(invert, tmp_path):
    (tmp_path / "picks.csv").write_text("x,t\n0,0.9\n400,0.95\n")
    assert "sds from its prior's" in invert(f"{ONE_LAYER} --data", tmp_path / "picks.csv")[2]


@pytest.mark.usefixtures("figures")
def test_a_folder_of_version_1_is_kept_and_its_config_repeats_the_run(invert, tmp_path):
    shutil.copytree(STORED, tmp_path / "run")
    stored, data = json.loads((STORED / "summary.json").read_text()), ["--data", STORED.parent / "picks.csv"]
    assert invert("seismic --config", STORED / "config.json", *data)[0] == stored
    again, _, _ = invert("seismic --config", STORED / "config.json", *data, out="again")
    np.testing.assert_allclose(by_latent(again, "mean"), by_latent(stored, "mean"), rtol=1e-3)
    tables = (pd.read_csv(folder / "posterior.csv") for folder in (STORED, tmp_path / "again"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)

    (tmp_path / "other.csv").write_text("x,t\n0,0.2\n400,0.21\n")
    assert "different run" in invert(f"{ONE_LAYER} --data", tmp_path / "other.csv", status=2)[2]
    assert "give that with --data" in invert("seismic --config", STORED / "config.json", status=2)[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prior-depth 500 200 600 700", "must increase"),
        ("--prior-depth 200 500", "--prior-velocity has 4"),
        ("--noise-sd 0", "--noise-sd must be a number from"),
        ("--method smc", "one of eks, uks, mcmc"),
        ("--draws 10", "add --method mcmc"),
        ("--sites 5 --data picks.csv", "--sites is for a generated survey"),
        ("--data absent.csv", "absent.csv"),
        ("--sites 700 --frequencies 100000", "past the limit"),
        ("--method mcmc --chains 100 --draws 100000", "lower --draws"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(invert, tmp_path, flags, message):
    (line,) = invert(f"seismic {flags}", status=2)[2].splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()
