import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from flax import nnx

import bnn_drift as bd
from bnn_drift.models._layers import Graph
from bnn_drift.models._modules.frameworks import network_of
from bnn_drift.models._modules.priors import priors_for
from tests.models import zoo
from tests.reference import KEY, assert_trees_close

X = np.float32(np.random.default_rng(1).normal(size=(640, 4)))
LABELS = np.argmax(X[:, :3], 1)


def classifier(net, x=zoo.VECTORS, **options):
    return bd.models.from_module(net, x, likelihood="categorical", **options)


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_a_pretrained_network_goes_in_and_comes_back_as_it_was(name):
    make, x = zoo.NETWORKS[name]
    net, state = make()
    model = classifier(net, x, pretrained=True, state=state)
    outputs = jax.jit(lambda weights: model.outputs(weights, x)[0])
    assert_trees_close(outputs(model.prior_loc()), zoo.call(net, x, state), 1e-4)

    moved = {site: np.asarray(own) + 0.1 for site, own in model.prior_loc().items()}
    back = model.to_module(moved)
    assert type(back) is type(net)
    assert_trees_close(zoo.call(back, x, state), outputs(moved), 1e-4)


def test_priors_follow_the_fan_in_in_both_frameworks():
    flax, equinox = (
        classifier(zoo.FlaxText(), zoo.TOKENS),
        classifier(zoo.EquinoxText(), zoo.TOKENS),
    )
    for model, site, loc, scale in [
        (flax, "attend/query/kernel", 0, (2 / 16) ** 0.5),
        (flax, "attend/out/kernel", 0, (2 / 16) ** 0.5),
        (flax, "embed/embedding", 0, 1),
        (flax, "norm/scale", 1, 0.3),
        (equinox, "head/weight", 0, (2 / 4) ** 0.5),
    ]:
        np.testing.assert_allclose(model.sites[site].loc, loc)
        np.testing.assert_allclose(model.sites[site].scale, scale, rtol=1e-5)


class Reused(nnx.Module):
    """Applies a layer, or a stack of three, to 4 features."""

    def __init__(self, make, use, stacked):
        keys = jax.random.split(KEY, 3)
        self.layer = (
            nnx.vmap(lambda key: make(nnx.Rngs(key)))(keys) if stacked else make(nnx.Rngs(0))
        )
        self.head, self.use = nnx.Linear(4, 3, rngs=nnx.Rngs(0)), use

    def __call__(self, x):
        return self.head(self.use(self.layer, x))


def dense(rngs):
    return nnx.Linear(4, 4, rngs=rngs)


def two_heads(rngs):
    return nnx.LinearGeneral(4, (2, 4), rngs=rngs)


def convolution(rngs):
    return nnx.Conv(1, 1, 3, rngs=rngs)


def bare(rngs):
    return nnx.Param(jnp.ones((4, 4)))


def scanned(layers, x):
    return nnx.scan(lambda h, layer: layer(h), out_axes=nnx.Carry)(x, layers)


def counted(stack, x):
    return jax.lax.fori_loop(0, 3, lambda k, h: h @ stack[k], x)


def recurrent(weights, x):
    return jax.lax.scan(
        lambda h, own: (h @ weights[...] + own[:, None], None), jnp.zeros(x.shape), x.T
    )[0]


@pytest.mark.parametrize(
    ("make", "use", "stacked", "fan_in"),
    [
        (dense, scanned, True, 4),
        (dense, lambda own, x: nnx.vmap(lambda layer: layer(x))(own).mean(0), True, 4),
        (convolution, lambda own, x: scanned(own, x[..., None])[..., 0], True, 3),
        (two_heads, lambda own, x: own(own(x).sum(1)).sum(1), False, 4),
        (bare, lambda own, x: x @ own[...] @ own[...], False, 4),
        (bare, lambda own, x: x @ own[0] @ own[1] @ own[2], True, 4),
        (bare, counted, True, 4),
        (bare, recurrent, False, 4),
    ],
)
def test_fan_in_is_that_of_one_use_of_one_layer(make, use, stacked, fan_in):
    network = network_of(Reused(make, use, stacked), None)
    graph = Graph(lambda w, row: network(w, row[None]), network.weights, X[0], "highest")
    priors = priors_for(network, graph, [own for own in network.weights if "layer" in own], 1, None)
    assert priors
    for prior in priors.values():
        assert prior == (0, pytest.approx(fan_in**-0.5), True)


def test_a_scanned_equinox_stack_has_the_prior_of_its_layers():
    class Stack(eqx.Module):
        layers: eqx.nn.Linear

        def __call__(self, x):
            return jax.lax.scan(lambda h, layer: (layer(h), None), x, self.layers)[0]

    net = Stack(jax.vmap(lambda key: eqx.nn.Linear(4, 4, key=key))(jax.random.split(KEY, 3)))
    for site in classifier(net, pretrained=True).sites.values():
        np.testing.assert_allclose(site.scale, (2 / 4) ** 0.5, rtol=1e-5)


def test_it_is_a_numpyro_model():
    model = bd.models.from_module(zoo.flax_dense(), zoo.VECTORS, likelihood="poisson")
    drawn = jax.eval_shape(numpyro.infer.Predictive(model, num_samples=2), KEY, zoo.VECTORS)
    assert drawn["y"].shape == (2, 5, 3)
    assert drawn["layers/0/kernel"].shape == (2, 4, 6)


@pytest.fixture(scope="module")
def tuned():
    """A network whose last layer alone has learned the labels."""
    net = zoo.flax_dense()
    model = classifier(net, pretrained=True, train="last")
    flt = bd.Filter(model, bd.drift.fixed(delta=1e-4))
    first = flt.init(KEY)
    return net, model, flt, first, *flt.run(first, X, LABELS, batch_size=16)


def test_a_pretrained_filter_starts_from_the_network_and_a_reset_returns_to_it(tuned):
    net, _, flt, first, last, history = tuned
    own = jax.nn.softmax(net(X[:16]))
    np.testing.assert_allclose(history.prediction[:16], own, atol=2e-3)
    assert_trees_close(flt.posterior(flt.predict(last, 0.0)).mean, flt.posterior(first).mean)


def test_the_stream_chooses_the_width_of_the_prior(tuned):
    net, _, flt, first, last, _ = tuned
    its_own = np.asarray(jax.random.categorical(KEY, net(X)))
    kept, _ = flt.run(first, X, its_own, batch_size=16)
    widths = [flt.posterior(flt.predict(own, 0.0)).scale["layers/2/kernel"] for own in (kept, last)]
    assert widths[1].mean() > 3 * widths[0].mean()


def test_frozen_layers_keep_their_weights_and_are_run_once_for_all_members(tuned):
    net, model, flt, _, last, _ = tuned
    assert set(model.sites) == {"layers/2/kernel", "layers/2/bias"}
    back = model.to_module(flt.posterior(last).mean)
    np.testing.assert_array_equal(back.layers[0].kernel[...], net.layers[0].kernel[...])
    assert np.mean(np.argmax(back(X), 1) == LABELS) > 0.78  # the frozen features allow 0.88
    assert np.mean(np.argmax(net(X), 1) == LABELS) < 0.6
    assert str(jax.make_jaxpr(flt.step)(last, X[:16], LABELS[:16])).count(" tanh ") == 1


def test_a_pretrained_filter_is_saved_and_rebuilt(tuned, tmp_path):
    _, model, flt, _, last, _ = tuned
    bd.save(tmp_path / "tuned.ckpt", flt, last)
    rebuilt = bd.load_filter(tmp_path / "tuned.ckpt", model)
    loaded = bd.load(tmp_path / "tuned.ckpt", rebuilt)
    ends = [own.run(s, X, LABELS, batch_size=16)[1] for own, s in ((flt, last), (rebuilt, loaded))]
    np.testing.assert_array_equal(ends[0].log_predictive, ends[1].log_predictive)


def test_a_function_picks_the_weights_to_train():
    model = classifier(zoo.flax_dense(), pretrained=True, train=lambda path: "bias" in path)
    assert set(model.sites) == {"layers/0/bias", "layers/2/bias"}


def in_training(layer):
    return nnx.Sequential(layer, nnx.Linear(4, 3, rngs=nnx.Rngs(0)))


class Recurrent(nnx.Module):
    def __init__(self):
        self.cell = nnx.GRUCell(4, 3, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.cell(jnp.zeros((len(x), 3)), x)[1]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: classifier(Recurrent()), r"'cell' \(GRUCell\) is not supported"),
        (lambda: classifier(zoo.flax_dense(), train=lambda _: False), "train=.*layers/0/kernel"),
        (lambda: classifier(zoo.flax_dense(), train="head"), "train"),
        (
            lambda: classifier(in_training(nnx.Dropout(0.1, rngs=nnx.Rngs(0)))),
            r"'layers/0' \(Dropout\) is in training mode.*eval",
        ),
        (lambda: classifier(in_training(nnx.BatchNorm(4, rngs=nnx.Rngs(0)))), "BatchNorm.*eval"),
        (lambda: classifier(eqx.nn.Dropout()), "inference_mode"),
        (lambda: classifier(zoo.equinox_images()[0], zoo.IMAGES), "'norm'.*state="),
        (lambda: classifier(jnp.tanh), "Flax NNX or an Equinox module"),
        (lambda: classifier(zoo.flax_dense(), zoo.VECTORS[:, :3]), r"cannot run.*\(3, 3\)"),
        (lambda: classifier(zoo.flax_dense(), np.ones((2, 5, 4))), "pool or reshape"),
        (lambda: classifier(zoo.flax_dense()).to_module({}), "lacks the sites"),
    ],
)
def test_what_cannot_work_is_refused_by_name(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
