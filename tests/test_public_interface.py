"""What is released stays, so every public name is listed here on purpose."""

import subprocess
import sys

import pytest

import bnn_drift as bd
import bnn_drift.river

PUBLIC = {
    "": "Filter History Info Learner Moments Posterior State __version__ bayesian_soft_reset "
    "changes compare coverage crps diagnose drift inference load load_extra load_filter models "
    "optim pit plots retention save streams to_arviz",
    "drift": "Context adaptive auto changepoint custom fixed gradient linearized push_forward "
    "recall transition",
    "inference": "elbo gauss_newton objective variance_scaled",
    "models": "cnn from_module from_numpyro linear mlp",
    "optim": "hard_reset l2_init layer_gamma revive shrink_and_perturb soft_reset",
    "plots": "calibration gamma log_score path predict_update predictions rates retention",
    "river": "Classifier Regressor",
    "streams": "abrupt gradual load_cifar10 load_mnist permuted_pixels random_labels recurring "
    "split_classes standardize",
}


@pytest.mark.parametrize("namespace", PUBLIC)
def test_namespace_holds_exactly_the_released_names(namespace):
    module = getattr(bd, namespace) if namespace else bd
    assert sorted(module.__all__) == sorted(PUBLIC[namespace].split())
    assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_import_is_light_and_changes_nothing():
    script = """
import sys, jax
before = dict(jax.config.values)
import bnn_drift
heavy = {"arviz", "matplotlib", "pandas", "pyarrow", "river", "xarray"} & set(sys.modules)
assert not heavy, heavy
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 2)  # refused once a back end has started
"""
    subprocess.run([sys.executable, "-c", script], check=True)
