"""Reading the structure of a NumPyro function, without running it on numbers."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._likelihoods import Joint, Likelihood, family_of, unwrap
from bnn_drift._util import PyTree, Sites
from bnn_drift.models import _data, _priors
from bnn_drift.models._adapt import refusals
from bnn_drift.models._adapt.refusals import refuse
from bnn_drift.models._dependence import dependence, union
from bnn_drift.models._model import Model
from bnn_drift.models._program import Program, Run

PROBE_ROWS = 7
# Not valid in a site's name by convention, so these cannot collide with one.
_X, _Y, _KEY = "<x>", "<y>", "<key>"


@dataclasses.dataclass(frozen=True)
class _Tracer:
    program: Program
    x: PyTree
    y: np.ndarray

    def batch(self, rows: int) -> tuple[PyTree, np.ndarray]:
        index = np.arange(rows) % len(self.y)
        return jax.tree.map(lambda leaf: leaf[index], (self.x, self.y))

    def read(self, rows: int, reader: Callable[[Run], Any]) -> Any:
        """What `reader` makes of an abstract run on so many rows."""
        found = []

        def trace(x: PyTree, y: jax.Array) -> None:
            run = self.program.run(_placeholder, x, y, inspect=refusals.inspect_message)
            refusals.inspect_run(run)
            found.append(reader(run))

        jax.eval_shape(trace, *self.batch(rows))
        return found[0]

    def constants(self, rows: int) -> dict[str, dict[str, np.ndarray]]:
        def collect(x: PyTree, y: jax.Array) -> Any:
            priors = self.program.run(_placeholder, x, y).priors
            return {name: _priors.constants(prior) for name, prior in priors.items()}

        # Evaluated for real, even if the model is being made under jit or vmap.
        with jax.core.eval_context():
            return jax.device_get(jax.jit(collect)(*self.batch(rows)))


def _placeholder(name: str, prior: Any) -> jax.Array:
    return jnp.ones(prior.shape())


def _shapes(run: Run) -> tuple[Sites, Sites]:
    return (
        {name: value.shape for name, value in run.values.items()},
        {name: jnp.shape(value) for name, value in run.deterministic.items()},
    )


def _compare_batch_sizes(tracer: _Tracer) -> tuple[Sites, set[str]]:
    """The shape of each site, and the deterministic sites that have one entry for each row."""
    try:
        observed = tracer.read(len(tracer.y), lambda run: list(run.observed)[-1])
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            "The model needs the concrete values of its data, as in np.unique(x) or int(x.max()), "
            "so it cannot be compiled for other batches; use jax.numpy, and bind sizes with "
            "functools.partial."
        ) from error
    except ValueError as error:
        if "broadcast" not in str(error) or isinstance(error, refusals.Refusal):
            raise
        raise ValueError(
            f"The model's shapes do not fit its example rows. {refusals.ROW_PLATE}. Cause: {error}"
        ) from error
    shapes = []
    for rows in (PROBE_ROWS, 1):
        try:
            shapes.append(tracer.read(rows, _shapes))
        except Exception as error:
            raise ValueError(
                f"Site {observed!r} cannot be reached with a batch of {rows} row(s); the model "
                f"must take any number of rows. {refusals.ROW_PLATE}. Cause: {error}"
            ) from error
    (many, many_derived), (one, one_derived) = shapes
    for name in many | one:
        if many.get(name) != one.get(name):
            refuse(
                name,
                "has a latent for each row, but the filter carries only parameters that rows "
                "share; if it is meant to be one, sample it outside the plate over the rows. "
                "Otherwise integrate it into the likelihood, as a StudentT, NegativeBinomial2 or "
                "Mixture does",
            )
    return one, {name for name in many_derived if many_derived[name] != one_derived.get(name)}


def _target_names(program: Program) -> list[str]:
    return [f"{_Y}{name}" for name, _, _ in program.targets] or [_Y]


def _find_dependence(tracer: _Tracer, shapes: Sites) -> dict[str, Any]:
    program = tracer.program

    def observation(message: dict[str, Any]) -> dict[str, Any]:
        distribution, value = message["fn"], message["value"]
        # What has no density of these values is refused later, with a better reason.
        density = None
        with contextlib.suppress(TypeError, ValueError, NotImplementedError, ImportError):
            density = distribution.log_prob(value)
        return {
            "parameters": family_of(distribution).parameters(distribution, jnp.shape(value)),
            "density": density,
            "support": jax.tree.leaves(unwrap(distribution).support),
            "value": value,
        }

    def expose(inputs: dict[str, PyTree]) -> dict[str, Any]:
        y = {name: inputs[_Y + name] for name, _, _ in program.targets} or inputs[_Y]
        run = program.run(lambda name, _: inputs[name], inputs[_X], y, inputs[_KEY])
        return {
            "priors": {name: jax.tree.leaves(prior) for name, prior in run.priors.items()},
            "constants": {name: _priors.constants(prior) for name, prior in run.priors.items()},
            "deterministic": run.deterministic,
            "observed": {name: observation(message) for name, message in run.observed.items()},
        }

    x, y = tracer.batch(1)
    targets = {_Y + name: own for name, own in program.by_name(y).items()} or {_Y: y}
    values = {name: np.ones(shape, jnp.result_type(float)) for name, shape in shapes.items()}
    return dependence(expose, values | targets | {_X: x, _KEY: jax.random.key(0)})


def _fixed_constants(tracer: _Tracer, uses: dict[str, Any]) -> dict[str, dict[str, np.ndarray]]:
    constants, others = tracer.constants(1), tracer.constants(PROBE_ROWS)
    for name, sources in uses["priors"].items():
        varies = any(
            not np.array_equal(value, others[name][field], equal_nan=True)
            for field, value in constants[name].items()
        )
        if varies or union(sources) & {_X, _KEY, *_target_names(tracer.program)}:
            refuse(
                name,
                "has a prior that depends on the data, so it would change with every batch; "
                "compute its parameters once, outside the model",
            )
        moving = {field for field, used in uses["constants"][name].items() if used}
        if needed := sorted(moving - _priors.OPTIONAL_CONSTANTS):
            refuse(
                name,
                f"has a prior whose {' or '.join(needed)} depends on another site, and only "
                "locations and scales can be non-centred; use a LogNormal, or a Normal on the "
                "logit",
            )
        if moving:
            for field in _priors.OPTIONAL_CONSTANTS:
                constants[name].pop(field, None)
        for field, value in constants[name].items():
            if not np.all(np.isfinite(value) & ((value > 0) | (field in _priors.SIGNED_CONSTANTS))):
                refuse(name, f"has a prior with an invalid {field}: {value}")
    return constants


def _find_observed(
    tracer: _Tracer, uses: dict[str, Any], sites: Collection[str]
) -> tuple[str, ...]:
    """The site of each target. Others that have a value, as from `condition`, are constants."""
    targets, observers = _target_names(tracer.program), dict[str, str]()
    for name, used in uses["observed"].items():
        if not used["value"] & {_X, *targets}:
            if union(used) & set(sites):
                refuse(
                    name,
                    "is fixed to a value, by obs=, condition or substitute, and depends on latent "
                    "sites, so every step would count it again. If it holds the targets, take them "
                    "as an argument and write obs=y. Otherwise write the value in place of its "
                    "numpyro.sample",
                )
        elif len(used["value"]) > 1 or _X in used["value"]:
            refuse(
                name,
                "must observe the targets as they are given: write obs=y, and give the targets of "
                "several sites as a dict y, with an argument for each",
            )
        elif (first := observers.setdefault(min(used["value"]), name)) != name:
            refuse(
                name,
                f"observes the same targets as {first!r}; give several sites a dict y, with an "
                "argument and an array for each",
            )
    for target in targets:
        if target not in observers:
            label = target.removeprefix(_Y) or "y"
            raise ValueError(f"No site observes {label!r}: give one numpyro.sample obs={label}.")
    return tuple(observers[target] for target in targets)


def _find_likelihood(
    tracer: _Tracer, uses: dict[str, Any], sites: Collection[str], observed: tuple[str, ...]
) -> Likelihood:
    def build(message: dict[str, Any], example: np.ndarray) -> Likelihood:
        name, distribution, value = (message[part] for part in ("name", "fn", "value"))
        used = uses["observed"][name]
        if jnp.size(value) != example.size:
            refuse(name, "must observe the targets as they are given: write obs=y")
        if union(used["parameters"]) & set(_target_names(tracer.program)):
            refuse(
                name,
                "has a distribution that reads the targets, so it could not be predicted before "
                "them; pass the values that it needs, lagged or not, among the inputs too",
            )
        if _KEY in union(used["parameters"]):
            refuse(name, "depends on numpyro.prng_key(), as dropout does; make it deterministic")
        kind = type(unwrap(distribution)).__name__
        if union(used["support"]) & set(sites):
            refuse(
                name,
                f"has a {kind} distribution whose support moves with a latent site. The posterior "
                "then has a sharp edge, which no Gaussian can follow; make the bound a constant "
                "or an input, or use NUTS",
            )
        if hidden := sorted(union(used["density"]) & set(sites) - union(used["parameters"])):
            refuse(
                name,
                f"has a {kind} distribution that reads {hidden} through a function, not through "
                "its arrays; write the same density with a distribution that takes them as arrays",
            )
        learned = [field for field, own in used["parameters"].items() if own & set(sites)]
        if not learned:
            refuse(name, "does not depend on any latent site, so there is nothing to learn")
        try:
            likelihood = family_of(distribution)(distribution, jnp.shape(value), learned)
        except (NotImplementedError, ImportError, ValueError) as error:
            refuse(
                name,
                f"has a {kind} distribution that cannot be sampled, and forecasts need draws; "
                f"give it a sample method, or what that asks for. Cause: {error!r}",
            )
        likelihood.stand_in = example.ravel().astype(jnp.result_type(float))
        return likelihood

    def build_all(run: Run) -> Likelihood:
        if not (examples := tracer.program.by_name(tracer.y[:1])):
            return build(run.observed[observed[0]], tracer.y[0])
        pairs = zip(examples.items(), observed, strict=True)
        return Joint({target: build(run.observed[site], own) for (target, own), site in pairs})

    def inspect(run: Run) -> None:
        for name in observed:
            refusals.inspect_target(run.observed[name])

    tracer.read(PROBE_ROWS, inspect)
    return tracer.read(1, build_all)


def adapt(
    program: Program, x: PyTree, y: np.ndarray, static: Collection[str]
) -> tuple[Model, frozenset[str]]:
    """The model, with no site randomized yet, and the sites that other priors depend on."""
    tracer = _Tracer(program, x, y)
    shapes, per_row = _compare_batch_sizes(tracer)
    if unknown := sorted(set(static) - set(shapes)):
        raise ValueError(f"static names {unknown}, but the latent sites are {list(shapes)}")
    uses = _find_dependence(tracer, shapes)
    constants = _fixed_constants(tracer, uses)
    observed = _find_observed(tracer, uses, shapes)
    sites = tracer.read(
        1, lambda run: {n: _priors.Transport(own, constants[n]) for n, own in run.priors.items()}
    )
    sources = {"x": {_X}, "y": set(_target_names(program))}
    model = Model(
        program=program,
        sites=sites,
        hierarchical=frozenset(name for name, used in uses["priors"].items() if union(used)),
        static=frozenset(static),
        randomized=frozenset(),
        deterministic={
            name: frozenset(
                need
                for need, names in sources.items()
                if names & union(used) or (need == "x" and name in per_row)
            )
            for name, used in uses["deterministic"].items()
        },
        likelihood=_find_likelihood(tracer, uses, sites, observed),
        observed=observed,
        example_x=jax.tree.map(lambda leaf: np.asarray(leaf[0]), x),
        example_y=np.asarray(y[0]),
    )
    _data.check_support(model, y)
    return model, union(uses["priors"])
