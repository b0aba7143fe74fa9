import dataclasses
import json
import os
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from benchmarks.rl import checkpoint, compare, networks, overhead, report, sac
from benchmarks.rl.__main__ import main
from benchmarks.rl.environments import Environment, Transitions, unpack
from benchmarks.rl.settings import METHODS, Settings, flag
from benchmarks.rl.training import Log, Run

# One setting and one length throughout, so that everything is compiled once. The checkpoints
# fall inside the first episode and inside the second, which starts at step 200.
TINY = Settings(
    replay_ratio=2,
    chunk=40,
    warmup=40,
    width=8,
    batch_size=16,
    learning_rate=3e-3,
    reset_every=240,
    gamma_rate=1.0,
    eval_every=120,
    eval_episodes=1,
)
STEPS = 360
OPTIONS = [f"{flag(name)}={value}" for name, value in dataclasses.asdict(TINY).items()]


def command(out, *more):
    main([*OPTIONS, f"--steps={STEPS}", "--seeds=0", f"--out={out}", *more])


def restored(out, method):
    run = Run(TINY, method, 0, STEPS)
    checkpoint.restore(out / f"{method}-seed0", run)
    return run


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.fixture(scope="module", autouse=True)
def compile_quickly():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("rl")
    command(out)
    return out


def test_the_command_trains_every_method_and_reports(finished):
    start = Run(TINY, "sac", 0, STEPS).agent
    agents = [restored(finished, method).agent for method in METHODS]
    for part in ("actor", "critics", "targets", "log_temperature"):
        values = [flat(getattr(agent, part)) for agent in (start, *agents)]
        assert np.isfinite(values).all()
        assert len(np.unique(values, axis=0)) == 1 + len(METHODS)
    runs = json.loads((finished / "results.json").read_text())["runs"]
    assert runs["sac"]["0"]["steps"] == [120, 240, 360]
    # Until the first reset, hard resets are plain SAC.
    assert runs["hard-reset"]["0"]["returns"][:2] == runs["sac"]["0"]["returns"][:2]
    gamma = np.array(list(runs["soft-reset"]["0"]["gamma"].values()))
    assert gamma.shape == (9, 8)
    assert ((gamma >= 0) & (gamma <= 1)).all()
    assert (gamma.min(axis=1) < 1).all()
    assert (finished / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "| Soft Reset |" in (finished / "summary.md").read_text(encoding="utf-8")


def test_a_hard_reset_restarts_the_optimizers(finished):
    counts = [int(restored(finished, m).agent.critic_state[0].count) for m in ("sac", "hard-reset")]
    assert counts == [2 * (STEPS - TINY.warmup), 2 * (STEPS - TINY.reset_every)]


def test_priming_updates_on_the_first_rows_alone(monkeypatch):
    picked = []
    monkeypatch.setattr(
        sac.Learner, "replay", lambda _, agent, rows, picks, z: picked.append(picks)
    )
    run = Run(dataclasses.replace(TINY, warmup=160, priming=240), "sac", 0, STEPS)
    for _ in range(4):
        run.train_chunk()
    assert np.shape(picked) == (3, 80, TINY.batch_size)
    assert np.unique(picked).tolist() == list(range(100))


def drift_with_rewards(out, reward):
    run = restored(out, "soft-reset")
    before, fresh = run.agent, np.array(run.buffer)[-TINY.chunk :]
    unpack(fresh, 1).reward[:] = reward
    run.soft_reset(fresh)
    return before, run.agent, {layer: path[-1] for layer, path in run.log.gamma.items()}


def test_gamma_falls_when_the_data_favour_the_initial_critics(finished):
    # Training has lowered the values: worse rewards agree with that, and better ones undo it.
    assert drift_with_rewards(finished, -30.0)[2]["critic1/layer3"] == 1
    assert drift_with_rewards(finished, 30.0)[2]["critic1/layer3"] < 0.9


def test_each_layer_drifts_by_its_gamma_and_nothing_else_moves(finished):
    start = Run(TINY, "soft-reset", 0, STEPS).agent
    before, after, gammas = drift_with_rewards(finished, 30.0)
    for name, gamma in gammas.items():
        network, layer = name.split("/")
        first, old, new = (
            flat({"actor": agent.actor, **agent.critics}[network][layer])
            for agent in (start, before, after)
        )
        np.testing.assert_allclose(new, gamma * old + (1 - gamma) * first, atol=1e-6)
    np.testing.assert_array_equal(flat(before[2:]), flat(after[2:]))


def test_resuming_after_a_kill_equals_never_stopping(tmp_path, monkeypatch):
    unbroken = Run(TINY, "soft-reset", 0, STEPS)
    for _ in range(3):
        unbroken.advance()

    rename = os.replace

    def die_at_second_checkpoint(source, target):
        if os.path.exists(target):  # The replay file has already grown past the saved state.
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", die_at_second_checkpoint)
        with pytest.raises(SystemExit, match="130"):
            command(tmp_path, "--methods=soft-reset")
    assert restored(tmp_path, "soft-reset").step == 120
    compare.train(tmp_path, TINY, ["soft-reset"], [0], STEPS)
    resumed = restored(tmp_path, "soft-reset")
    np.testing.assert_array_equal(resumed.buffer, unbroken.buffer)
    np.testing.assert_array_equal(flat(resumed.agent), flat(unbroken.agent))
    assert (resumed.log.returns, resumed.log.gamma) == (unbroken.log.returns, unbroken.log.gamma)


def test_a_time_limit_is_not_a_termination():
    env = Environment("pendulum")
    last = unpack(np.stack([env.step(np.zeros(1)) for _ in range(200)]), 1)
    assert (env.episode, last.terminated.any()) == (1, False)
    # The last transition ends where the pendulum was, not where the next episode starts.
    assert np.abs(last.next_observation[-1] - last.observation[-1]).max() < 0.8
    assert not np.allclose(last.next_observation[-1], env.observation)


@pytest.mark.parametrize(("name", "actions"), [("hopper", 3), ("humanoid", 17)])
def test_a_fall_is_a_termination(name, actions):
    pytest.importorskip("mujoco")
    env, rng, flags = Environment(name), np.random.default_rng(0), []
    while env.episode == 0:
        flags.append(unpack(env.step(rng.uniform(-1, 1, actions)), actions).terminated)
    assert flags == [0] * (len(flags) - 1) + [1]


def test_the_bellman_target_stops_only_at_a_termination():
    def constant(inputs, *outputs):
        return {"layer1": {"weight": np.zeros((inputs, len(outputs))), "bias": np.array(outputs)}}

    critics = {"critic1": constant(2, 1.0), "critic2": constant(2, 2.0)}
    targets = {"critic1": constant(2, 7.0), "critic2": constant(2, 5.0)}
    agent = sac.Agent(constant(1, 0.0, 0.0), critics, targets, np.log(0.5), None, None, None)
    zeros = np.zeros((2, 1))
    batch = Transitions(zeros, zeros, zeros, reward=np.full(2, 3.0), terminated=np.array([0, 1]))
    target = np.array([3 + 0.99 * (5 + 0.5 * 0.5 * np.log(2 * np.pi)), 3])
    expected = 0.5 * np.mean((1 - target) ** 2 + (2 - target) ** 2)
    assert jax.jit(sac.critic_loss)(critics, agent, batch, zeros) == pytest.approx(expected)


def test_the_policy_is_a_squashed_normal_on_host_and_device():
    rng = np.random.default_rng(0)
    actor = networks.init_network(rng, [3, 8, 4])
    observation, noise = 0.5 * rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    action, log_density = jax.jit(networks.sample_action)(actor, observation, noise)
    np.testing.assert_allclose(action, networks.act(actor, observation, noise), atol=1e-5)

    @jax.jit
    def reference(out):
        maps = dist.transforms  # tanh(x) = 2 sigmoid(2x) − 1
        tanh = [maps.AffineTransform(0, 2), maps.SigmoidTransform(), maps.AffineTransform(-1, 2)]
        normal = dist.Normal(out[:, :2], jax.numpy.exp(out[:, 2:]))
        return dist.TransformedDistribution(normal, tanh).log_prob(action).sum(axis=1)

    expected = reference(networks.forward(actor, observation, np))
    np.testing.assert_allclose(log_density, expected, atol=1e-3)


def test_runs_are_compared_over_the_steps_they_share(tmp_path):
    def log(*returns):
        return Log(list(range(len(returns))), list(returns), [2.0] * 3, [1.0] * 3)

    results = {"sac": {0: log(0.0, 10.0), 1: log(0.0, 30.0, 999.0)}}
    text = report.write_report(tmp_path, TINY, results, STEPS)
    assert "240 steps" in text
    assert "| Plain SAC | 20 ± 10 | 10, 30 | 10 ± 5 |" in text


def test_the_overhead_command_times_both_methods(capsys):
    overhead.main([*OPTIONS, "--chunks=7"])
    assert "Soft Reset adds" in capsys.readouterr().out


def assert_refused(capsys, message, out, *options):
    with pytest.raises(SystemExit, match="2"):
        command(out, *options)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--env=walker", "unknown environment 'walker'; choose from pendulum, hopper, humanoid"),
        ("--replay-ratio=129", "--replay-ratio must be from 1 to 128"),
        ("--gamma-rate=nan", "--gamma-rate must be positive"),
        ("--reset-every=50", "--reset-every must be a multiple of --chunk"),
        ("--priming=100", "--priming must be 0 or a multiple of a chunk's 80 updates"),
        ("--steps=500", "a multiple of --eval-every"),
        ("--seeds=-1", "--seeds must be from 0"),
        ("--width=16", "was run with --width 8"),
        ("--gamma-rate=0.5", "soft-reset-seed0 was run with --gamma-rate 1.0"),
    ],
)
def test_bad_options_are_refused_by_name(finished, capsys, option, message):
    assert_refused(capsys, message, finished, option)


@pytest.mark.parametrize("name", ["state.npz", "replay.f32"])
def test_a_truncated_checkpoint_is_refused(tmp_path, capsys, name):
    run = Run(TINY, "sac", 0, STEPS)
    run.advance()
    checkpoint.save(tmp_path / "sac-seed0", run)
    path = tmp_path / "sac-seed0" / name
    path.write_bytes(path.read_bytes()[:100])
    assert_refused(capsys, f"{name} is", tmp_path, "--methods=sac")


def test_a_missing_extra_is_named(tmp_path, capsys, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    assert_refused(capsys, "hopper needs MuJoCo; install the rl extra", tmp_path, "--env=hopper")
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    assert_refused(capsys, "Gymnasium is missing; install the rl extra", tmp_path)
