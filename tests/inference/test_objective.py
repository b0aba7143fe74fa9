"""Eq. 11 as a public function."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import TraceMeanField_ELBO
from scipy import stats

import bnn_drift as bd
from bnn_drift.inference import objective
from tests.inference.test_gauss_newton import small_network
from tests.reference import KEY, NOISE, linear_model, stream

X, Y = stream(6)
Q = {"w": jnp.array([0.5, -1.0, 0.2])}, {"w": jnp.array([0.1, 0.3, 0.2])}
PRIOR = {"w": 0.0}, {"w": 1.5}


def test_at_temperature_one_it_is_numpyros_elbo():
    model, belief = small_network("categorical")
    x, y, q = (
        np.float32(X),
        np.arange(6) % 3,
        (belief.mean, jax.tree.map(jnp.sqrt, belief.variance)),
    )

    def guide(x, y):
        for name in model.sites:
            numpyro.sample(name, dist.Normal(q[0][name], q[1][name]).to_event())

    @jax.jit
    def losses():
        prior = model.prior_loc(), model.prior_scale()
        ours = objective(KEY, model, q, prior, x, y, num_samples=20_000).value
        return ours, TraceMeanField_ELBO(num_particles=20_000).loss(KEY, {}, model, guide, x, y)

    np.testing.assert_allclose(*losses(), atol=0.05)


def test_its_terms_and_gradients_are_those_of_the_closed_form():
    lam, mask = jnp.array([0.5, 0.0, 2.0]), np.arange(6) != 2

    def exact(q):
        m, s, x, y = q[0]["w"], q[1]["w"], X[mask], Y[mask]
        fit = jax.scipy.stats.norm.logpdf(y, x @ m, NOISE) - x**2 @ s**2 / (2 * NOISE**2)
        kl = lam @ (jnp.log(1.5 / s) + (s**2 + m**2) / (2 * 1.5**2) - 0.5)
        return kl - fit.sum(), (fit.sum(), kl)

    def ours(q):
        options = {"temperature": {"w": lam}, "mask": mask, "num_samples": 100_000}
        terms = objective(KEY, linear_model(), q, PRIOR, X, Y, **options)
        return terms.value, (terms.log_likelihood, terms.kl)

    found, expected = (jax.jit(jax.value_and_grad(f, has_aux=True))(Q) for f in (ours, exact))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0.02, 0.05), found, expected)


def test_equation_12_is_equation_11_under_the_papers_temperatures():
    random, lam, differences = np.random.default_rng(0), 0.7, []
    before, predicted, centre = random.uniform(0.1, 1, (3, 3))
    temperature = bd.inference.variance_scaled(lam).resolve({"w": 0}, {"w": before})
    for m, v in random.uniform(0.1, 1, (3, 2, 3)):
        twelve = 0.5 * lam * before / predicted @ ((m - centre) ** 2 + v - predicted * np.log(v))
        q, prior = ({"w": m}, {"w": v**0.5}), ({"w": centre}, {"w": predicted**0.5})
        terms = objective(KEY, linear_model(), q, prior, X, Y, temperature=temperature)
        differences.append(terms.kl - twelve)
    np.testing.assert_allclose(differences, differences[0], atol=1e-5)


def test_a_history_reports_its_terms():
    rule = bd.inference.elbo(temperature=0.5, num_predictive_samples=20_000, report_objective=True)
    flt = bd.Filter(linear_model(), bd.drift.fixed(1.0), rule)
    state, history = flt.run(start := flt.init(KEY), X, Y, batch_size=6)
    q, prior = ((own.latent_mean, own.latent_scale) for own in map(flt.posterior, (state, start)))
    m, s = q[0]["w"], q[1]["w"]
    fit = np.sum(stats.norm.logpdf(Y, X @ m, NOISE) - X**2 @ s**2 / (2 * NOISE**2))
    kl = objective(KEY, linear_model(), q, prior, X, Y, temperature=0.5).kl
    found = history.log_likelihood, history.kl, history.objective
    np.testing.assert_allclose(np.ravel(found), [fit, kl, kl - fit], atol=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": Q[0]}, r"q must be a pair \(loc, scale\)"),
        ({"prior": ({"v": 0.0}, {"w": 1.0})}, r"prior's loc names \['v'\]"),
        ({"q": (Q[0], {"w": np.ones(4)})}, r"q's scale\['w'\] has shape \(4,\)"),
        ({"q": (Q[0], {"w": 0.0})}, r"q's scale\['w'\] must be positive"),
        ({"temperature": -1.0}, "temperature must be finite and not negative"),
        ({"temperature": bd.inference.variance_scaled(1.0)}, "only a filter has"),
        ({"x": X * np.nan}, "finite"),
        ({"y": Y[:3]}, "y"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        objective(KEY, linear_model(), **{"q": Q, "prior": PRIOR, "x": X, "y": Y} | change)
