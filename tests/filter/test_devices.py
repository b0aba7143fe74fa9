"""Several devices, several processes and other platforms, all through JAX's own means."""

import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import bnn_drift as bd
from tests.reference import KEY, stream

SCRIPT = """
import sys
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
assert jax.device_count() == 4

from tests.reference import KEY, assert_trees_close, kalman_filter, stream

def spread(array, devices):
    sharding = NamedSharding(Mesh(np.array(devices), "data"), PartitionSpec("data"))
    return jax.make_array_from_callback(array.shape, sharding, array.astype("f").__getitem__)

def gather(array):
    return multihost_utils.process_allgather(array, tiled=True)

x, y = stream(16)
flt, gammas = kalman_filter(0.9), np.linspace(0.5, 1, 8)
start = jax.device_get(flt.init(KEY))

@jax.jit
@jax.vmap
def sweep(gamma):
    return kalman_filter(gamma).run(start, x, y)[1].log_predictive

if sys.argv[3] == "filters":
    scores = sweep(spread(gammas, jax.devices()))
    assert len(scores.sharding.device_set) == 4
    assert_trees_close(gather(scores), sweep(gammas), 1e-4)
else:
    flt = jax.device_get(flt)
    state, info = flt.step(start, spread(x, jax.devices()), spread(y, jax.devices()))
    assert len(info.log_predictive.sharding.device_set) == 4
    assert_trees_close(jax.tree.map(gather, state), flt.step(start, x, y)[0], 1e-4)
"""


@pytest.mark.parametrize("what", ["filters", "rows"])
def test_two_processes_with_two_devices_each_equal_one_device(what, pytestconfig):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, address, str(rank), what],
            cwd=pytestconfig.rootpath,
            env=environment | {"JAX_PLATFORMS": "cpu"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


EXPLICIT = """
import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)

from tests.reference import KEY, assert_trees_close, kalman_filter, stream

mesh = jax.make_mesh((4,), ("data",))
x, y = map(np.float32, stream(16))
flt, gammas = kalman_filter(0.9), np.linspace(0.5, 1, 10_000, dtype="f")
start = flt.init(KEY)

@jax.jit
@jax.vmap
def sweep(gamma, own):
    return kalman_filter(gamma).run(start, x, own)[1].log_predictive

def step(x, y):
    return flt.step(start, x, y)[0]

def smooth(x, y):
    return flt.run(start, x, y, batch_size=4, record="w", smooth=True, num_paths=2)[1].path.mean

@jax.jit
def slope(x, y):
    return jax.grad(lambda gamma: kalman_filter(gamma).score(step(x, y), x, y).sum())(0.9)

def check(function, *arrays):
    found = function(*jax.device_put(arrays, jax.NamedSharding(mesh, jax.P("data"))))
    assert_trees_close(jax.device_get(found), function(*arrays), 1e-3)
    return found

assert check(sweep, gammas, gammas[:, None] * y).sharding.spec[0] == "data"
check(step, x, y)
check(slope, x, y)
with jax.set_mesh(mesh):
    check(smooth, x, y)
"""


def test_a_mesh_from_make_mesh_equals_one_device(pytestconfig):
    command, settings = [sys.executable, "-c", EXPLICIT], os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, cwd=pytestconfig.rootpath, env=settings, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def products_for_accelerators(make_model, inference, setting):
    """A run's matrix products, lowered for CUDA and TPU, with JAX's precision set so."""
    x, y = stream(4)
    with jax.default_matmul_precision(setting):
        flt = bd.Filter(make_model(3, likelihood="bernoulli"), bd.drift.fixed(0.99), inference)
        run = jax.jit(lambda state, x, y: flt.run(state, x, y, batch_size=2)[1].log_predictive)
        exported = jax.export.export(run, platforms=["cuda", "tpu"])(
            jax.eval_shape(flt.init, KEY), x.astype(np.float32), y > 0
        )
    calls = [line for line in exported.mlir_module().splitlines() if "stablehlo." in line]
    assert not [line for line in calls if "callback" in line or "stablehlo.send" in line]
    return [line for line in calls if "stablehlo.dot_general" in line]


@pytest.mark.parametrize("make_model", [bd.models.linear, bd.models.mlp])
def test_a_default_step_for_a_gpu_never_turns_to_the_host(make_model):
    flt, (x, y) = bd.Filter(make_model(3)), map(np.float32, stream(1))
    step = jax.jit(flt.step).trace(jax.eval_shape(flt.init, KEY), x, y)
    program = step.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in program
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)|pinned_host", program)


ADAM = bd.inference.elbo(optimizer=optax.adam(0.1))


@pytest.mark.parametrize(
    ("make_model", "inference", "setting"),
    [
        (bd.models.mlp, bd.inference.gauss_newton("low_rank"), None),
        (bd.models.linear, ADAM, None),
        (bd.models.mlp, ADAM, "highest"),
    ],
    ids=["solves", "no network", "asked for"],
)
def test_a_run_lowers_for_cuda_and_tpu_in_full_precision(make_model, inference, setting):
    products = products_for_accelerators(make_model, inference, setting)
    assert products
    assert all("HIGHEST" in line for line in products)


def test_a_networks_own_products_use_the_devices_precision():
    assert not any("HIGHEST" in own for own in products_for_accelerators(bd.models.mlp, ADAM, None))
    products = products_for_accelerators(bd.models.mlp, bd.inference.gauss_newton(), None)
    assert 0 < sum("HIGHEST" in line for line in products) < len(products)
