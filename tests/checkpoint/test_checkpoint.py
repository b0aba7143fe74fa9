"""Checkpoints. Run as a script, this file is the second process of `second_process`."""

import dataclasses
import functools
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest

import bnn_drift as bd
from bnn_drift._checkpoint import archive, settings
from bnn_drift._checkpoint import state as states
from bnn_drift._filter.early import EarlyRows
from bnn_drift._filter.reservoir import Reservoir
from bnn_drift._math import Diagonal, Full, LastLayer, Layerwise, LowRank, SquareRoot
from bnn_drift.inference import Calibration
from bnn_drift.models._adapt import adapt
from bnn_drift.models._program import Program

DATA = Path(__file__).parents[1] / "data"
KEY = jax.random.key(0)
RNG = np.random.RandomState(0)
X = RNG.normal(size=(12, 2))
Y = X @ [1.0, -0.5] + 0.3 * RNG.normal(size=12)


def adapted(function, static=()):
    """`from_numpyro` without its numerical checks, which take most of its time."""
    return adapt(Program(function), np.float32(X[:1]), np.float32(Y[:1]), static)[0]


@functools.cache
def model(
    spread=dist.HalfNormal, pooling=1.0, scale=2.0, link=jnp.tanh, family=dist.Normal, static="tau"
):
    """The stored files were saved from this model's defaults: never change them."""

    def hierarchical(x, y=None):
        tau = numpyro.sample("tau", spread(1.0))
        w = numpyro.sample("net/w", dist.Normal(0.0, pooling * tau).expand([2]).to_event(1))
        b = numpyro.sample("net/b", dist.Normal(0.5, scale))
        numpyro.sample("y", family(link(x) @ w + b, 0.5), obs=y)

    return adapted(hierarchical, [static])


linear = functools.cache(lambda inputs=2: bd.models.linear(inputs, noise=0.5))


def counting(context, carry):
    return 0.9 + 0.1 * jax.random.uniform(context.key), {"steps": carry["steps"] + 1}


def closed_form(model, covariance="low_rank"):
    rules = [
        bd.drift.fixed(0.99),
        bd.drift.fixed(0.0),
        bd.drift.changepoint(0.01),
        bd.drift.linearized(50.0, per="layer", start="previous", variance_term=True),
    ]
    rank = 2 if covariance == "low_rank" else None
    inference = bd.inference.gauss_newton(covariance, rank=rank, num_steps=3, cg_steps=1)
    return bd.Filter(model, rules, inference, prior_scale=0.5, max_surprise=None)


def sampled(model, optimizer=None, choose=counting, carry=None):
    """Everything here draws random numbers or remembers something."""
    rules = [
        bd.drift.custom(choose, carry=carry or {"steps": 0}, start=0.95),
        bd.drift.gradient(0.01, num_steps=1, num_samples=1, per="parameter", start="previous"),
    ]
    inference = bd.inference.elbo(
        num_steps=1,
        num_samples=2,
        num_predictive_samples=2,
        optimizer=optimizer or optax.adam(0.05),
        temperature=bd.inference.variance_scaled(0.5),
    )
    return bd.Filter(model, rules, inference, prior_mean="init", max_surprise=500.0)


def arbitrary_state(flt):
    """Every number differs, so that a mix-up shows, and nothing is compiled."""
    rng = np.random.default_rng(0)

    def fill(leaf):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.split(KEY, leaf.shape)
        return np.asarray(rng.uniform(1, 1000, leaf.shape)).astype(leaf.dtype)

    return jax.tree.map(fill, jax.eval_shape(flt.init, KEY))


def assert_same_bits(left, right):
    def bits(tree):
        arrays = [
            np.asarray(jax.random.key_data(leaf) if "key" in str(leaf.dtype) else leaf)
            for leaf in jax.tree.leaves(tree)
        ]
        return jax.tree.structure(tree), [(a.dtype, a.shape, a.tobytes()) for a in arrays]

    assert bits(left) == bits(right)


def advance(flt, state, start):
    for row in range(start, start + 6):
        state, info = flt.step(state, X[row : row + 1], Y[row : row + 1])
    return state, np.asarray(info.log_predictive)


def rewrite_header(path, edit):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    header = json.loads(members["header.json"])
    edit(header)
    with zipfile.ZipFile(path, "w") as new:
        for name, content in (members | {"header.json": json.dumps(header)}).items():
            new.writestr(name, content)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


@pytest.fixture
def saved(path):
    flt = bd.Filter(linear(), bd.drift.fixed(0.99))
    state = arbitrary_state(flt)
    bd.save(path, flt, state)
    return flt, state


def resume_then_die_while_saving(folder):
    flt = sampled(linear())
    state, scores = advance(flt, bd.load(folder / "half.ckpt", flt), 6)
    bd.save(folder / "end.ckpt", flt, state, extra={"scores": scores})
    write_array = np.save

    def write_and_die(file, *args, **kwargs):
        write_array(file, *args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    np.save = write_and_die
    bd.save(folder / "half.ckpt", flt, state)


@pytest.fixture(scope="module")
def second_process(tmp_path_factory):
    folder, flt = tmp_path_factory.mktemp("resume"), sampled(linear())
    half, _ = advance(flt, flt.init(KEY), 0)
    bd.save(folder / "half.ckpt", flt, half)
    done = subprocess.run([sys.executable, __file__, folder], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    return folder, flt, half


def test_resuming_in_a_new_process_gives_the_same_bits(second_process):
    folder, flt, half = second_process
    end, scores = advance(flt, half, 6)
    assert np.isfinite(scores).all()
    assert not np.array_equal(end._belief.mean["w"], half._belief.mean["w"])
    assert_same_bits(bd.load(folder / "end.ckpt", flt), end)
    assert_same_bits(bd.load_extra(folder / "end.ckpt")["scores"], scores)


def test_a_killed_save_leaves_the_previous_file_whole(second_process):
    folder, flt, half = second_process
    assert len(list(folder.glob(".half.ckpt.*.partial"))) == 1
    assert_same_bits(bd.load(folder / "half.ckpt", flt), half)


def test_a_failed_save_leaves_only_the_previous_file(path, saved, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        bd.save(path, *saved, extra={"new": 1})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path, saved):
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    bd.save(str(link), *saved, extra={"new": 1})
    assert link.is_symlink()
    assert bd.load_extra(path) == {"new": 1}
    assert path.stat().st_mode & 0o777 == 0o600


def test_version_1_with_a_closed_form_filter_still_opens():
    path = DATA / "version-1-gauss-newton.ckpt"
    flt = bd.load_filter(path, model())
    assert_same_bits(flt._spec.groups, closed_form(model())._spec.groups)
    state = bd.load(path, flt)
    variance = jax.jit(jax.vmap(LowRank.marginal_variance))(state._belief)
    np.testing.assert_allclose(state._belief.mean["net/w"][2], [0.5407466, -0.9073286], rtol=1e-5)
    np.testing.assert_allclose(np.sqrt(variance["net/w"][2]), [0.4351162, 0.3809443], rtol=1e-4)
    np.testing.assert_allclose(
        np.exp(state._log_weights), [0.3155512, 0.06975325, 0.3205097, 0.294186], rtol=1e-4
    )
    extra = bd.load_extra(path)
    assert extra["rows"] == 6
    np.testing.assert_array_equal(extra["last"], X[5])


def test_version_1_with_an_optimizer_and_a_custom_rule_still_opens():
    state = bd.load(DATA / "version-1-elbo.ckpt", sampled(model()))
    assert state._step == 3
    assert state._drift_carries[0][0]["steps"] == 3
    np.testing.assert_array_equal(state._seed, [31327077, 89727312])
    np.testing.assert_allclose(state._belief.variance["net/b"], [3.552767, 3.483398], rtol=1e-5)
    for_means, for_scales = (optax.tree.get(own, "mu") for own in state._inference_carry.optimizer)
    np.testing.assert_allclose(for_means["net/b"], [-0.05193668, -0.04717681], rtol=1e-5)
    np.testing.assert_allclose(for_scales["net/b"], [3.26414, 3.229836], rtol=1e-5)


FILTERS = {
    "default": lambda: bd.Filter(linear()),
    "full": lambda: closed_form(linear(), "full"),
    "low rank": lambda: closed_form(linear()),
    "temperatures": lambda: bd.Filter(
        linear(),
        [bd.drift.gradient(rate, start="previous") for rate in (0.1, 0.2)],
        bd.inference.elbo(temperature={"w": np.array([1.0, 0.5]), "b": 2.0}, minibatch_size=4),
        prior_mean="model",
    ),
    "keys and bfloat16": lambda: sampled(
        linear(), optax.chain(optax.add_noise(0.1, 0.5, KEY), optax.adam(0.1, mu_dtype="bfloat16"))
    ),
}


@pytest.mark.parametrize("name", FILTERS)
def test_every_kind_of_filter_and_state_comes_back(name, path):
    flt = FILTERS[name]()
    state = arbitrary_state(flt)
    bd.save(path, flt, state)
    assert_same_bits(bd.load(path, flt), state)
    assert_same_bits(bd.load_filter(path, flt), flt)


def test_stacks_from_vmap_come_back(path):
    def build(gamma):
        rules = [bd.drift.gradient(rate, start="previous") for rate in (gamma, 2 * gamma)]
        return bd.Filter(linear(), rules)

    one = build(0.1)
    state = jax.tree.map(lambda a: np.stack([a, a + a, a * a]), arbitrary_state(one))
    for flt in (one, jax.vmap(build)(jnp.array([0.1, 0.2, 0.3]))):
        bd.save(path, flt, state)
        assert_same_bits(bd.load(path, flt), state)
        assert_same_bits(bd.load_filter(path, linear()), flt)


def test_the_format_covers_every_field():
    """A new field must be given a name in the format, and a value for files that lack it."""

    def fields(kind):
        return {field.name for field in dataclasses.fields(kind)} - {"_kind"}

    apart = {"temperature", "choose", "carry", "report_objective", *settings.OPTIMIZERS}
    # A Filter derives these from its model and rules.
    apart |= {"groups", "full", "keeps_habit", "form", "exact_rows", "rough", "usual_steps"}
    apart |= {"observes", "shares_draws"}
    for kind, traced, static in settings.RULES.values():
        of_one_step = {"delta"} if issubclass(kind, bd.drift.Paced) else set()
        assert fields(kind) - apart - of_one_step == {*traced, *static}
    carried = {"_belief", "_inference_carry", "_drift_carries", "_calibration", "_model"}
    carried |= {"_units", "_early", "_reservoir"}
    assert fields(Reservoir) == {"pulls", *states.RESERVOIR}
    assert fields(bd.inference.Pulls) == set(states.PULLS)
    assert fields(bd.drift.Units) == set(states.UNITS)
    assert fields(EarlyRows) == {"start", *states.EARLY}
    assert fields(Calibration) == {"names", *states.CALIBRATION}  # the names follow from the filter
    assert fields(bd.State) == {*states.FIELDS.values(), *carried}
    kinds = Diagonal, Full, SquareRoot, LowRank, LastLayer, Layerwise
    assert [fields(kind) - {"wirings"} for kind in kinds] == [
        set(names) for names in states.BELIEFS.values()
    ]
    spec = bd.Filter(linear())._spec
    derived = {"model", "layers", "corrections", "trusts_start", "identifiable", "fit", "smoothing"}
    derived |= {"entangled", "revisits", "caveat", "holds_tasks"}
    derived |= {"batch_size", "first_scale"}  # which come with the optimisers' code
    as_drift_and_widths = {"groups", "sizes", "width", "copies"}
    assert fields(spec) - derived - as_drift_and_widths <= set(settings.describe(spec))


def test_code_must_be_given_again():
    path = DATA / "version-1-elbo.ckpt"
    with pytest.raises(ValueError, match="1 custom drift rule"):
        bd.load_filter(path, model())
    rule = bd.drift.custom(counting, carry={"steps": 0})
    with pytest.raises(ValueError, match="Optax optimiser"):
        bd.load_filter(path, bd.Filter(model(), rule))
    donor = bd.Filter(model(), rule, bd.inference.elbo(optimizer=optax.adam(0.05)))
    assert bd.load(path, bd.load_filter(path, donor))._step == 3


def test_an_optimizer_may_gain_stateless_links():
    longer = optax.chain(optax.identity(), optax.adam(0.05))
    state = bd.load(DATA / "version-1-elbo.ckpt", sampled(model(), longer))
    np.testing.assert_array_equal(optax.tree.get(state._inference_carry.optimizer[0], "count"), 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 2.01}, r"'net/b' has another prior, Normal\(0.5, 2\)"),
        ({"spread": dist.Exponential}, "'tau' has another prior"),
        ({"pooling": 1.01}, "'net/w' has another prior"),
        ({"static": "net/b"}, "'tau' is static"),
        ({"family": dist.Laplace}, "likelihood is Normal, not Laplace"),
        ({"link": jnp.sin}, "other densities"),
    ],
)
def test_a_different_model_is_refused(change, message):
    with pytest.raises(ValueError, match=f"different model.*{message}"):
        bd.load_filter(DATA / "version-1-gauss-newton.ckpt", model(**change))


def test_other_sites_and_shapes_are_refused(path, saved):
    with pytest.raises(ValueError, match=r"different model: its sites are w\[2\], b\[\], not tau"):
        bd.load(path, bd.Filter(model()))
    with pytest.raises(ValueError, match=r"different model.*float\[2\], not float\[3\]"):
        bd.load(path, bd.Filter(linear(3)))


def test_the_same_model_in_other_words_and_other_rounding_is_accepted(path, saved):
    def rewritten(inputs, y=None):
        b = numpyro.sample("b", dist.Normal(0.0, 1.000001))
        with numpyro.plate("features", 2):
            w = numpyro.sample("w", dist.Normal())
        numpyro.sample("target", dist.Normal((inputs * w).sum(1) + b, 0.500001), obs=y)

    flt = bd.Filter(adapted(rewritten), bd.drift.fixed(0.99))
    assert_same_bits(jax.tree.leaves(bd.load(path, flt)), jax.tree.leaves(saved[1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": lambda: bd.drift.fixed(0.991)}, r"drift\[0\].delta is 0.01005"),
        ({"drift": bd.drift.changepoint}, r"drift\[0\] is fixed, not changepoint"),
        ({"drift": bd.drift.auto}, "has 1 drift rule"),
        ({"inference": bd.inference.elbo}, "inference is gauss_newton, not elbo"),
        ({"inference": lambda: bd.inference.gauss_newton("diagonal")}, "covariance is 'full'"),
        ({"inference": lambda: bd.inference.gauss_newton(temperature=2)}, "temperature"),
        ({"prior_scale": lambda: 0.5}, "prior_scale is 1, not 0.5"),
        ({"max_surprise": lambda: None}, "max_surprise is .*, not None"),
    ],
)
def test_a_different_filter_is_refused(options, message, path, saved):
    options = {"drift": bd.drift.fixed(0.99)} | {name: make() for name, make in options.items()}
    with pytest.raises(ValueError, match=f"different filter.*{message}"):
        bd.load(path, bd.Filter(linear(), **options))


def test_another_optimizer_or_carry_is_refused():
    path = DATA / "version-1-elbo.ckpt"
    with pytest.raises(ValueError, match=r"different filter.*optimizer"):
        bd.load(path, sampled(model(), optax.adam(0.04)))
    with pytest.raises(ValueError, match=r"different filter.*carry of drift rule 0"):
        bd.load(path, sampled(model(), carry={"count": 0}))
    with pytest.raises(ValueError, match=r"different filter.*steps is int32\[1\], not float32"):
        bd.load(path, sampled(model(), carry={"steps": 0.0}))


def test_every_truncation_is_refused(path, saved):
    whole = path.read_bytes()
    for length in [*range(50), *range(50, len(whole), 13), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is truncated"):
            bd.load_extra(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(path, saved):
    whole, refusals = path.read_bytes(), []
    content = archive.read(path)
    places = range(0, len(whole), 19)
    for place in places:
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            found = archive.read(path)
        except ValueError as error:
            refusals.append(str(error))
        else:  # a date, or another field of ZIP's that means nothing here
            np.testing.assert_equal(found, content)
    assert len(refusals) > len(places) / 2
    assert all("is corrupt" in message for message in refusals)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.update(version=5, state=None), "newer format, version 5"),
        (lambda header: header.update(format="other"), "not a bnn_drift checkpoint"),
        (lambda header: header["state"].pop("seed"), "corrupt: 'seed' is missing"),
        (lambda header: header["filter"].update(precision="float64"), "saved in float64"),
    ],
)
def test_headers_that_cannot_be_used_are_refused(edit, message, path, saved):
    rewrite_header(path, edit)
    with pytest.raises(ValueError, match=message):
        bd.load(path, saved[0])


def test_other_files_are_refused(path):
    path.write_text("x,y\n1,2\n")
    np.savez(path.with_suffix(".npz"), weights=np.ones(3))
    for other in (path, path.with_suffix(".npz")):
        with pytest.raises(ValueError, match="not a bnn_drift checkpoint"):
            bd.load_extra(other)


def test_a_pickle_inside_is_never_opened(path, saved):
    rewrite_header(path, lambda header: header.update(extra={"a": {"$array": "objects.npy"}}))
    with zipfile.ZipFile(path, "a") as file, file.open("objects.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"corrupt.*allow_pickle"):
        bd.load_extra(path)


def test_extra_comes_back_exactly(path, saved):
    arrays = [np.zeros((0, 3)), np.array(2**60), np.float32(0.1), np.array(["é", "=1"])]
    plain = {"$array": "no", "text": "é\n", "none": None, "big": 2**70, "in": [{"a": 0.1}, True]}
    extra = {"arrays": arrays, "plain": plain, "limits": (np.inf, np.nan)}
    bd.save(path, *saved, extra=extra)
    back = bd.load_extra(path)
    assert_same_bits(back["arrays"], arrays)
    assert type(back["arrays"][2]) is np.float32
    assert back["plain"] == plain
    np.testing.assert_equal(back["limits"], [np.inf, np.nan])


@pytest.mark.parametrize("extra", [{1: 2}, {"a": [object()]}, {"a": np.array([None])}, {"a": KEY}])
def test_what_extra_cannot_hold_is_refused_before_writing(extra, path, saved):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="Cannot save extra"):
        bd.save(path, *saved, extra=extra)
    assert path.read_bytes() == before


def test_bad_arguments_are_named(path, saved):
    flt, state = saved
    with pytest.raises(ValueError, match="state comes from a different filter"):
        bd.save(path, bd.Filter(linear()), state)
    with pytest.raises(TypeError, match="flt must be"):
        bd.save(path, state, flt)
    with pytest.raises(TypeError, match="under jit"):
        jax.eval_shape(lambda state: bd.save(path, flt, state), state)
    with pytest.raises(ValueError, match="not a regular file"):
        bd.save(path.parent, flt, state)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        bd.save(path.parent / "absent" / "run.ckpt", flt, state)


if __name__ == "__main__":
    resume_then_die_while_saving(Path(sys.argv[1]))


def survey(limit=18, region=40, rich=52_000.0, tilt=1):
    def answers(age, place, income, y=None):
        w = numpyro.sample("w", dist.Normal().expand([3]))
        mean = w[0] * (age / tilt > limit) + w[1] * (place == region) + w[2] * (income > rich)
        numpyro.sample("y", dist.Normal(mean), obs=y)

    x = {"age": np.float32([30]), "place": np.int32([0]), "income": np.float32([1])}
    return bd.Filter(adapt(Program(answers), x, np.float32([0]), ())[0], bd.drift.fixed(1.0))


def test_a_changed_threshold_or_category_is_refused_and_a_respelled_one_is_not(path):
    bd.save(path, survey(), state := arbitrary_state(survey()))
    respelled = bd.load(path, survey(limit=9, tilt=2))
    assert_same_bits(jax.tree.leaves(respelled), jax.tree.leaves(state))
    for change in ({"limit": 25}, {"limit": 18.5}, {"region": 41}, {"rich": 52_500.0}):
        with pytest.raises(ValueError, match=r"different model.*threshold or category"):
            bd.load(path, survey(**change))
