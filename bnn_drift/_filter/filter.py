"""The filter's public face: it checks arguments and calls the compiled functions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._filter import (
    adopt,
    fit,
    forecast,
    hindsight,
    loop,
    members,
    posterior,
    start,
    warm_start,
)
from bnn_drift._filter.loop import calls
from bnn_drift._filter.padding import first_rows, padded
from bnn_drift._filter.plan import make_plan
from bnn_drift._filter.records import Records
from bnn_drift._filter.results import History, Info, Moments, Posterior
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.rates import check_rates_fit
from bnn_drift._filter.summary import summary
from bnn_drift._filter.trouble import warn_of_doubt, warn_of_scale
from bnn_drift._filter.validation import (
    check_batch,
    check_gaps,
    check_memory,
    check_one_state,
    check_state,
)
from bnn_drift._util import Sites, checks, count_rows, is_traced, reduce_with_code
from bnn_drift.drift import Rule, rate_of
from bnn_drift.inference import Inference, gauss_newton
from bnn_drift.models import Model, check_finite, check_inputs, check_targets, in_layout


@jax.tree_util.register_pytree_node_class
class Filter:
    """A model, a drift rule and an inference rule.

    A filter holds no data: every method is a pure function of a state, and works under
    ``jax.jit``, ``jax.vmap`` and ``jax.lax.scan``. The filter is itself a pytree, and can be
    pickled for another process of the same release. To store one, use `save`.

    ``print(flt)`` shows every choice that the filter made for you, and roughly what a step costs.

    Parameters
    ----------
    model
        From `bd.models`.
    drift : rule or sequence of rules, optional
        From `bd.drift`; the default is ``bd.drift.auto()``. Several rules run side by side, as
        the members of a mixture weighted by evidence. For a pretrained network, each rule runs at
        four widths of the prior, and the default is three of `auto`'s rules.
    inference : rule, optional
        From `bd.inference`; the default is ``bd.inference.gauss_newton()``.
    prior_mean : {"init", "model"}
        A network starts from a random draw θ₀. Drift returns to that, or to the mean of the
        model's prior, where all hidden units are alike. For other models the two are the same.
        Under `bd.drift.auto`, a network drifts about the weights that it has learned instead.
    prior_scale : float, optional
        Multiplies the standard deviation of every latent's prior, but not the spread of θ₀. It
        is the paper's f. The default is 1, except for the weights of a network that was given no
        ``weight_scale``. Those of a classifier get 3 to 6 under `gauss_newton`, those
        of a pretrained one get four values side by side, and `fit` adjusts them by the evidence.
    max_surprise : float or None
        A target whose log density under the leading member is below −`max_surprise` (500 is
        about 30 standard deviations) is scored but not learned from, unless the last batch had
        one too, or more than a tenth of this one does. None learns from everything.
    calibrate : bool
        Let a network's filter correct itself by how its past scores turned out: the spread of its
        outputs on familiar inputs, and the sharpness of its class probabilities. Other models are
        never corrected.
    memory : int
        Keep an even sample of so many past rows in the state, and go on learning from them. No row
        counts twice. It keeps answers that a network would lose, such as those of classes that no
        longer appear, and it slows the learning of labels that have changed.

    Examples
    --------
    >>> flt = bd.Filter(bd.models.linear(2, noise=0.5), drift=bd.drift.fixed(0.99))
    >>> state = flt.init(jax.random.key(0))
    >>> state, history = flt.run(state, np.eye(2), np.array([1.0, -1.0]))
    >>> history.log_predictive.shape
    (2,)
    """

    def __init__(
        self,
        model: Model,
        drift: Rule | Sequence[Rule] | None = None,
        inference: Inference | None = None,
        *,
        prior_mean: Literal["init", "model"] = "init",
        prior_scale: ArrayLike | None = None,
        max_surprise: float | None = 500.0,
        calibrate: bool = True,
        memory: int = 0,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError("model must come from bd.models; wrap a function with from_numpyro")
        inference = gauss_newton() if inference is None else inference
        if not isinstance(inference, Inference):
            raise TypeError(f"inference must be a rule from bd.inference, got {inference!r}")
        inference.temperature.check(model.template)
        checks.one_of("prior_mean", prior_mean, ("init", "model"))
        if prior_scale is not None:
            checks.scalar("prior_scale", prior_scale)
            checks.positive("prior_scale", prior_scale)
        if max_surprise is not None:
            checks.positive("max_surprise", max_surprise)
        checks.count("memory", memory, 0)
        self._spec = make_plan(
            model,
            None if drift is None else members.as_rules(drift),
            inference,
            prior_mean=prior_mean,
            prior_scale=prior_scale,
            max_surprise=None if max_surprise is None else float(max_surprise),
            calibrate=bool(calibrate),
            memory=int(memory),
        )
        check_memory(self._spec)

    def __repr__(self) -> str:
        spec = self._spec
        return f"Filter({spec.model}, {spec.members} member(s), {type(spec.inference).__name__})"

    def __str__(self) -> str:
        return summary(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_with_code(Filter.tree_unflatten, None, (self._spec,))

    def tree_flatten(self) -> tuple[tuple[Spec], None]:
        return (self._spec,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Spec]) -> "Filter":
        rebuilt = object.__new__(cls)
        (rebuilt._spec,) = children
        return rebuilt

    def init(
        self,
        key: jax.Array,
        *,
        samples: Mapping[str, Any] | None = None,
        scale: ArrayLike | None = None,
    ) -> State:
        """Make the first state.

        Parameters
        ----------
        key : Array
            Draws θ₀, and seeds all later steps.
        samples : dict of arrays, shape (draws, ...), optional
            A warm start, such as ``mcmc.get_samples()``. It moves the posterior, not the prior
            that drift returns to. A network whose weights wander along the chain starts from its
            most typical draw, as unsure of its outputs as the draws are.
        scale : float, optional
            Multiplies the starting standard deviations. It is the paper's s. The default is 1,
            or what `bayesian_soft_reset` was given.

        Returns
        -------
        State
        """
        checks.key(key)
        if scale is None:
            scale = 1.0 if self._spec.first_scale is None else self._spec.first_scale
        checks.scalar("scale", scale)
        checks.positive("scale", scale)
        spec, scale, belief = self._spec, jnp.asarray(scale, float), None
        if samples is not None:
            latents = warm_start.latent_samples(spec.model, samples)
            belief = warm_start.from_draws(spec, key, scale, latents)
        return start.init(spec, key, scale, belief)

    def adopt(self, state: State) -> State:
        """Take over the state of any other filter of the same model.

        Means and marginal variances are kept, with the correlations that this covariance has room
        for. Each old member hands its weight to the most similar new one, which goes on from the
        best belief that it was handed. Other new members start from the leader's, with little
        weight. What a rule or an optimiser remembers is kept where the new one has a place for it.

        Parameters
        ----------
        state : State

        Returns
        -------
        State

        Raises
        ------
        ValueError
            If the state is of a different model.

        Examples
        --------
        >>> model = bd.models.linear(2, noise=0.5)
        >>> cheap = bd.Filter(model, bd.drift.fixed(0.99), bd.inference.gauss_newton("diagonal"))
        >>> state, _ = cheap.run(cheap.init(jax.random.key(0)), np.eye(2), np.array([1.0, -1.0]))
        >>> bd.Filter(model, inference=bd.inference.gauss_newton("full")).adopt(state)
        State(after 2 step(s))
        """
        check_one_state(state)
        adopt.check_same_model(self._spec, state)
        return adopt.adopt(self._spec, state)

    def step(
        self,
        state: State,
        x: Any,
        y: Any,
        *,
        dt: ArrayLike = 1.0,
        mask: Any = None,
        num_samples: int = 0,
    ) -> tuple[State, Info]:
        """Score a batch, choose γ, drift, and take the batch in.

        Parameters
        ----------
        state : State
        x : array, shape (rows, ...), or dict of such arrays
            A model with named inputs also takes a DataFrame, and picks its columns by name.
        y : array, shape (rows, ...)
            For several observed sites, a dict of such arrays. A NaN marks a missing target. The
            row's other targets are still learned from, and time still passes.
        dt : float or array, shape (rows,)
            The time that the step takes, or each row's gap, which the batch sums.
        mask : array of bool, shape (rows,), optional
            False marks a target as missing.
        num_samples : int
            How many predictive draws of each row to keep in ``info.draws``.

        Returns
        -------
        state : State
        info : Info
        """
        x, y = self._checked(state, x, y, mask)
        checks.count("num_samples", num_samples, 0)
        check_batch(self._spec, len(y))
        return calls.take_step(self._spec, state, x, y, check_gaps(dt, len(y)), num_samples)

    def predict(
        self, state: State, gamma: ArrayLike | None = None, *, dt: ArrayLike = 1.0
    ) -> State:
        """Let time pass: the first half of a step. For targets, see `forecast` and `moments`.

        Parameters
        ----------
        state : State
        gamma : float, optional
            γ per unit of time, for all members. The default is what each one's rule holds.
        dt : float or array, shape (rows,)
            As in `step`.

        Returns
        -------
        State
        """
        check_state(self._spec, state)
        delta = None
        if gamma is not None:
            if isinstance(gamma, Mapping) or np.ndim(gamma):
                raise ValueError(
                    "gamma must be a single number: predict() lets time pass. To predict targets "
                    "for inputs, use forecast() or moments()."
                )
            delta = jnp.asarray(rate_of(gamma), float)
        gaps = check_gaps(dt, np.shape(dt)[0] if np.ndim(dt) else None)
        return calls.predict_only(self._spec, state, delta, gaps.sum())[0]

    def update(
        self, state: State, x: Any, y: Any, *, mask: Any = None, num_samples: int = 0
    ) -> tuple[State, Info]:
        """Score a batch and take it in, with no drift: the second half of a step.

        Calling it twice on one batch counts that batch twice.

        Parameters
        ----------
        state, x, y, mask, num_samples
            As in `step`.

        Returns
        -------
        state : State
        info : Info
        """
        x, y = self._checked(state, x, y, mask)
        checks.count("num_samples", num_samples, 0)
        check_batch(self._spec, len(y))
        return calls.take_step(self._spec, state, x, y, None, num_samples)

    def run(
        self,
        state: State,
        x: Any,
        y: Any = None,
        *,
        batch_size: int | None = None,
        dt: ArrayLike = 1.0,
        mask: Any = None,
        num_samples: int = 0,
        record: Sequence[str] = (),
        at: Any = None,
        max_records: int = 1000,
        smooth: bool = False,
        num_paths: int | None = None,
        delay: int = 0,
        progress: bool = False,
    ) -> tuple[State, History]:
        """Take a `step` for each batch of a stream. One compilation serves every length.

        Parameters
        ----------
        state, y, dt, mask, num_samples
            As in `step`.
        x : array, dict of arrays, or iterable
            As in `step`. Without `y`, an iterable of ``(x, y)`` or ``(x, y, dt)`` chunks of any
            sizes, which gives the same result and never needs the whole stream in memory.
        batch_size : int, optional
            The rows in each step; the last may have fewer. The default is 1, or what
            `bayesian_soft_reset` was given.
        record : sequence of str
            Sites whose posterior to keep along the way, in ``history.path``.
        at : array, shape (inputs, ...), or dict of such arrays, optional
            Also keep the function E[y | x, θ] at these inputs, under the observed site's name.
            It says more than a network's weights do.
        max_records : int
            The path is thinned evenly to at most this many steps.
        smooth : bool
            Make the path the posterior given all rows, later ones too. The state and the scores
            are the same either way. It needs arrays, since it reads the rows again, backwards.
        num_paths : int, optional
            How many joint draws of the smoothed path to keep. The default is 1,000 for up to 32
            parameters, and falls to 16 for 2,048 or more.
        delay : int
            Each target arrives this many steps late. A step is then predicted and scored without
            the `delay` steps before it, and with the drift over them. The state given and the
            state returned have learned every earlier target, as with no delay.
        progress : bool
            Show a progress bar. Under ``jit`` and ``vmap`` there is none, and no warnings.

        Returns
        -------
        state : State
        history : History

        Warns
        -----
        RuntimeWarning
            With the number of steps that were skipped or did not settle, and of rows that were
            left out. Also if the data are far from the scale that a built-in prior expects, and
            once if there is reason to doubt the posterior.
        """
        check_state(self._spec, state)
        spec, records = self._spec, self._records(record, at)
        batch_size = (spec.batch_size or 1) if batch_size is None else batch_size
        settings = self._settings(batch_size, num_samples, records, max_records, delay)
        chunked = y is None and loop.is_chunked(x)
        hindsight.check_request(spec, smooth, num_paths, records, chunked)
        if chunked:
            if mask is not None:
                raise TypeError("With chunks, mark missing targets with NaN in place of mask=")
            if is_traced(spec, state, dt, records):
                raise TypeError("Chunks cannot be read under jit or vmap; call run on each chunk")
            last, history = loop.run_blocks(spec, settings, state, x, dt, None, progress)
            warn_of_doubt(spec, state, last)
            return last, history
        x = in_layout(spec.model, x)
        rows = count_rows(x)
        y, gaps = check_targets(spec.model, y, rows, mask), check_gaps(dt, rows)
        check_rates_fit(spec, rows // batch_size)
        if loop.suits_the_host(spec, state, x, y, gaps, records):
            chunk = x, spec.model.program.by_name(y, cast=False) or y, gaps
            last, history = loop.run_blocks(spec, settings, state, [chunk], dt, rows, progress)
        else:
            x = check_inputs(spec.model, x)
            last, history = loop.run_at_once(spec, settings, state, x, y, gaps)
        warn_of_doubt(spec, state, last)
        if smooth:
            history = hindsight.smooth(
                spec, settings, (state, last), (x, y, gaps), history, num_paths, progress
            )
        return last, history

    def fit(
        self, state: State, x: Any, y: Any, *, mask: Any = None, progress: bool = False
    ) -> State:
        """Take past rows in as one block, revisiting them until the posterior settles.

        Nothing drifts within the block, the order of its rows does not matter to a belief, and
        temperatures do not apply. A model of up to 400 parameters gets the Gaussian that minimises
        the ELBO, or that with the moments of a NUTS chain where the posterior is far from Gaussian,
        as a hierarchical scale's is; the order then matters as little as a seed. A network, or a
        larger model, gets its mode and the curvature there. From a network's first state, the
        evidence also sets the prior width of its weights, unless you gave one.

        Parameters
        ----------
        state : State
            Its belief is the block's prior, so rows that it has learned must not be given again.
        x, y, mask
            As in `step`.
        progress : bool
            Show the rounds as they pass. Under ``jit`` and ``vmap`` there is no progress bar, and
            there are no warnings.

        Returns
        -------
        State
            For `step` and `run` to carry on from. The members are weighed by one pass over the
            rows, in their order and a unit of time apart.

        Warns
        -----
        RuntimeWarning
            If rows were left out, or if the fit did not settle.
        """
        x, y = self._checked(state, x, y, mask)
        warn_of_scale(self._spec, x, y)
        return fit.fit(self._spec, state, x, y, progress)

    def posterior(self, state: State, *, member: int | None = None) -> Posterior:
        """The marginal means and standard deviations of the members' mixture.

        A network's members sit in different modes, so for a network they are the leading one's.

        Parameters
        ----------
        state : State
        member : int, optional
            Describe this member alone. ``print(flt)`` lists them in order.

        Returns
        -------
        Posterior
        """
        check_state(self._spec, state, member)
        return posterior.posterior(self._spec, state, member)

    def sample(
        self,
        key: jax.Array,
        state: State,
        num_samples: int = 1000,
        *,
        member: int | None = None,
        calibrated: bool = False,
    ) -> Sites:
        """Draw parameters from the posterior.

        Parameters
        ----------
        key : Array
        state : State
        num_samples : int
        member : int, optional
            Draw from this member alone. The default is the whole mixture.
        calibrated : bool
            Draw a network's weights as near to their mean as its calibrated forecasts do. Use it
            for draws that will be run as networks: plain ones predict far worse than the mean.

        Returns
        -------
        dict of Array, shape (num_samples, ...)
            Every latent site, and each deterministic one that does not depend on the data.
        """
        checks.key(key)
        check_state(self._spec, state, member)
        checks.count("num_samples", num_samples)
        return posterior.sample(self._spec, key, state, member, num_samples, bool(calibrated))

    def forecast(
        self,
        key: jax.Array,
        state: State,
        x: Any,
        num_samples: int = 1000,
        *,
        dt: ArrayLike = 1.0,
        noise: bool = True,
    ) -> Any:
        """Draw future targets from the mixture, with the drift on the way.

        Parameters
        ----------
        key : Array
        state : State
        x : array, shape (rows, ...), or dict of such arrays
        num_samples : int
        dt : float or array, shape (rows,)
            One horizon for all rows; or each row's gap from the one before, in which case each
            draw is a coherent path.
        noise : bool
            False draws the function itself, E[y | x, θ], with one θ for all rows: for bands on a
            curve, or Thompson sampling. For a categorical target, that is each class's
            probability, on a last axis.

        Returns
        -------
        Array, shape (num_samples, rows, ...)
            For several observed sites, a dict with one for each target.
        """
        checks.key(key)
        checks.count("num_samples", num_samples)
        rows, x, dt = self._future(state, x, dt)
        draws = forecast.forecast(self._spec, key, state, x, dt, num_samples, bool(noise))
        return first_rows(draws, rows, axis=1)

    def moments(self, state: State, x: Any, *, dt: ArrayLike = 1.0) -> Moments:
        """The mean and variance of what `forecast` draws, or each class's probability.

        Parameters
        ----------
        state, x, dt
            As in `forecast`.

        Returns
        -------
        Moments
        """
        rows, x, dt = self._future(state, x, dt)
        return first_rows(forecast.moments(self._spec, state, x, dt), rows)

    def score(
        self, state: State, x: Any, y: Any, *, dt: ArrayLike = 1.0, mask: Any = None
    ) -> jax.Array:
        """The log density that `step` would give each row, with the state left as it is.

        For a late label, pass the state that made the forecast, and the horizon as `dt`. All
        rows share one horizon: an array of gaps is summed.

        Parameters
        ----------
        state, x, y, dt, mask
            As in `step`.

        Returns
        -------
        Array, shape (rows,)
        """
        x, y = self._checked(state, x, y, mask)
        _, *batch = padded(self._spec.model, x, y, check_gaps(dt, len(y)))
        return first_rows(calls.score_only(self._spec, state, *batch), len(y))

    def _future(self, state: State, x: Any, dt: ArrayLike) -> tuple[int, Any, Any]:
        """The number of rows, and the inputs and gaps with padding."""
        check_state(self._spec, state)
        x = check_inputs(self._spec.model, x)
        check_finite(x)
        rows = count_rows(x)
        _, x, _, gaps = padded(self._spec.model, x, None, check_gaps(dt, rows))
        return rows, x, gaps

    def _checked(self, state: State, x: Any, y: Any, mask: Any) -> tuple[Any, Any]:
        check_state(self._spec, state)
        x = check_inputs(self._spec.model, x)
        return x, check_targets(self._spec.model, y, count_rows(x), mask)

    def _records(self, record: Sequence[str], at: Any) -> Records:
        model, names = self._spec.model, (record,) if isinstance(record, str) else tuple(record)
        sites = posterior.site_names(model)
        if unknown := [name for name in names if name not in sites]:
            hint = "; for a target's expectation, give inputs as at=" * (
                unknown[0] in model.observed
            )
            raise ValueError(f"record names {unknown}, but the sites are {list(sites)}{hint}")
        if at is not None:
            try:
                at = check_inputs(model, at)
                check_finite(at)
            except (TypeError, ValueError) as error:
                raise type(error)(f"at must be rows of inputs, like x: {error}") from None
        return Records(sites=names, inputs=at)

    def _settings(
        self, batch_size: int, num_samples: int, records: Records, max_records: int, delay: int
    ) -> loop.Settings:
        checks.count("batch_size", batch_size)
        check_batch(self._spec, batch_size)
        checks.count("num_samples", num_samples, 0)
        checks.count("max_records", max_records)
        checks.count("delay", delay, 0)
        return loop.Settings(
            batch_size=batch_size,
            num_samples=num_samples,
            record=records,
            max_records=max_records,
            delay=delay,
        )


def with_spec(spec: Spec) -> Filter:
    """Undo `spec_of`."""
    return Filter.tree_unflatten(None, (spec,))


def spec_of(flt: Filter) -> Spec:
    """A filter's settings, for the library's other packages."""
    if not isinstance(flt, Filter):
        raise TypeError(f"flt must be a bd.Filter, got {type(flt).__name__}")
    return flt._spec
