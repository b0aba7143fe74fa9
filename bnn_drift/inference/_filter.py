"""The filter's public face: it checks arguments and calls the compiled functions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift import _checks
from bnn_drift._pytree import Sites, is_traced
from bnn_drift.drift._auto import auto
from bnn_drift.drift._fixed import rate_of
from bnn_drift.drift._rule import Rule
from bnn_drift.inference import (
    _forecast,
    _members,
    _posterior,
    _scan,
    _start,
    _step,
    _stream,
    _temperature,
)
from bnn_drift.inference._batch import check_gaps
from bnn_drift.inference._gauss_newton import gauss_newton
from bnn_drift.inference._rule import Inference
from bnn_drift.inference._state import History, Info, Moments, Parts, Posterior, State
from bnn_drift.models import _data
from bnn_drift.models._model import Model


@jax.tree_util.register_pytree_node_class
class Filter:
    """A model, a drift rule and an inference rule.

    A filter holds no data: every method is a pure function of a state, and works under
    ``jax.jit``, ``jax.vmap`` and ``jax.lax.scan``. The filter is itself a pytree.

    Parameters
    ----------
    model
        From `bd.models`.
    drift : rule or sequence of rules, optional
        From `bd.drift`; the default is ``bd.drift.auto()``. Several rules run side by side, as
        the members of a mixture weighted by evidence.
    inference : rule, optional
        From `bd.inference`; the default is ``bd.inference.gauss_newton()``.
    prior_mean : {"init", "model"}
        A network starts from a random draw θ₀. Drift returns to that, or to the mean of the
        model's prior, where all hidden units are alike. For other models the two are the same.
    prior_scale : float
        Multiplies the standard deviation of every latent's prior, but not the spread of θ₀. It
        is the paper's f.
    max_surprise : float or None
        A target whose log density under the leading member is below −`max_surprise` (500 is
        about 30 standard deviations) is scored but not learned from, unless the last batch had
        one too, or more than a tenth of this one does. None learns from everything.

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
        prior_scale: ArrayLike = 1.0,
        max_surprise: float | None = 500.0,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError("model must come from bd.models; wrap a function with from_numpyro")
        rules = auto() if drift is None else drift if isinstance(drift, Sequence) else [drift]
        if not rules or not all(isinstance(rule, Rule) for rule in rules):
            raise TypeError(
                "drift must be a rule, such as bd.drift.fixed(0.99), or a flat, non-empty "
                f"sequence of rules; got {drift!r}"
            )
        inference = gauss_newton() if inference is None else inference
        if not isinstance(inference, Inference):
            raise TypeError(f"inference must be a rule from bd.inference, got {inference!r}")
        _temperature.check_sites(inference.temperature, model.template)
        _checks.one_of("prior_mean", prior_mean, ("init", "model"))
        _checks.scalar("prior_scale", prior_scale)
        _checks.positive("prior_scale", prior_scale)
        if max_surprise is not None:
            _checks.positive("max_surprise", max_surprise)
        groups, sizes = _members.group([rule.with_defaults("filter") for rule in rules])
        self._parts = Parts(
            model=model,
            layers=_members.layers_of(model),
            groups=groups,
            sizes=sizes,
            inference=inference,
            prior_scale=jnp.asarray(prior_scale, float),
            prior_mean=prior_mean,
            max_surprise=None if max_surprise is None else float(max_surprise),
        )
        _start.check_memory(self._parts)

    def __repr__(self) -> str:
        parts = self._parts
        return f"Filter({parts.model}, {parts.members} member(s), {type(parts.inference).__name__})"

    def tree_flatten(self) -> tuple[tuple[Parts], None]:
        return (self._parts,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Parts]) -> "Filter":
        rebuilt = object.__new__(cls)
        (rebuilt._parts,) = children
        return rebuilt

    def init(
        self, key: jax.Array, *, samples: Mapping[str, Any] | None = None, scale: ArrayLike = 1.0
    ) -> State:
        """Make the first state.

        Parameters
        ----------
        key : Array
            Draws θ₀, and seeds all later steps.
        samples : dict of arrays, shape (draws, ...), optional
            A warm start, such as ``mcmc.get_samples()``. It moves the posterior, not the prior
            that drift returns to.
        scale : float
            Multiplies the starting standard deviations. It is the paper's s.

        Returns
        -------
        State
        """
        _checks.key(key)
        _checks.scalar("scale", scale)
        _checks.positive("scale", scale)
        latents = None if samples is None else _start.latent_samples(self._parts.model, samples)
        return _start.init(self._parts, key, jnp.asarray(scale, float), latents)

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
            A row with a NaN in its target is predicted but not learned from. Time still passes.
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
        _checks.count("num_samples", num_samples, 0)
        return _step.step(self._parts, state, x, y, check_gaps(dt, len(y)), num_samples)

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
        self._check_state(state)
        delta = None
        if gamma is not None:
            if isinstance(gamma, Mapping) or np.ndim(gamma):
                raise ValueError(
                    "gamma must be a single number: predict() lets time pass. To predict targets "
                    "for inputs, use forecast() or moments()."
                )
            delta = jnp.asarray(rate_of(gamma), float)
        gaps = check_gaps(dt, np.shape(dt)[0] if np.ndim(dt) else None)
        return _step.predict(self._parts, state, delta, gaps.sum())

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
        _checks.count("num_samples", num_samples, 0)
        return _step.step(self._parts, state, x, y, None, num_samples)

    def run(
        self,
        state: State,
        x: Any,
        y: Any = None,
        *,
        batch_size: int = 1,
        dt: ArrayLike = 1.0,
        mask: Any = None,
        num_samples: int = 0,
        record: Sequence[str] = (),
        max_records: int = 1000,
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
        batch_size : int
            The rows in each step; the last may have fewer.
        record : sequence of str
            Sites whose posterior to keep along the way, in ``history.path``.
        max_records : int
            The path is thinned evenly to at most this many steps.
        progress : bool
            Show a progress bar. Under ``jit`` and ``vmap`` there is none, and no warnings.

        Returns
        -------
        state : State
        history : History

        Warns
        -----
        RuntimeWarning
            With the number of steps that were skipped, or of outliers left out.
        """
        self._check_state(state)
        parts, plan = self._parts, self._plan(batch_size, num_samples, record, max_records)
        if y is None and _stream.is_chunked(x):
            if mask is not None:
                raise TypeError("With chunks, mark missing targets with NaN in place of mask=")
            if is_traced(parts, state, dt):
                raise TypeError("Chunks cannot be read under jit or vmap; call run on each chunk")
            return _stream.run_blocks(parts, plan, state, x, dt, None, progress)
        x = _data.in_layout(parts.model, x)
        rows = _data.count_rows(x)
        y, gaps = _data.check_targets(parts.model, y, rows, mask), check_gaps(dt, rows)
        if not _stream.suits_the_host(parts, state, x, y, gaps):
            x = _data.check_inputs(parts.model, x)
            return _stream.run_at_once(parts, plan, state, x, y, gaps)
        return _stream.run_blocks(parts, plan, state, [(x, y, gaps)], dt, rows, progress)

    def posterior(self, state: State, *, member: int | None = None) -> Posterior:
        """The marginal means and standard deviations of one member.

        Members are never averaged, as their weights may sit in different modes.

        Parameters
        ----------
        state : State
        member : int, optional
            The index of a drift rule. The default is the member with the most weight.

        Returns
        -------
        Posterior
        """
        self._check_state(state, member)
        return _posterior.posterior(self._parts, state, member)

    def sample(
        self, key: jax.Array, state: State, num_samples: int = 1000, *, member: int | None = None
    ) -> Sites:
        """Draw parameters from the posterior.

        Parameters
        ----------
        key : Array
        state : State
        num_samples : int
        member : int, optional
            Draw from this member alone. The default is the whole mixture.

        Returns
        -------
        dict of Array, shape (num_samples, ...)
            Every latent site, and each deterministic one that does not depend on the data.
        """
        _checks.key(key)
        self._check_state(state, member)
        _checks.count("num_samples", num_samples)
        return _posterior.sample(self._parts, key, state, member, num_samples)

    def forecast(
        self, key: jax.Array, state: State, x: Any, num_samples: int = 1000, *, dt: ArrayLike = 1.0
    ) -> jax.Array:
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

        Returns
        -------
        Array, shape (num_samples, rows, ...)
        """
        _checks.key(key)
        _checks.count("num_samples", num_samples)
        return _forecast.forecast(self._parts, key, state, *self._future(state, x, dt), num_samples)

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
        return _forecast.moments(self._parts, state, *self._future(state, x, dt))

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
        return _step.score(self._parts, state, x, y, check_gaps(dt, len(y)))

    def _future(self, state: State, x: Any, dt: ArrayLike) -> tuple[Any, Any]:
        self._check_state(state)
        x = _data.check_inputs(self._parts.model, x)
        _data.check_finite(x)
        return x, check_gaps(dt, _data.count_rows(x))

    def _checked(self, state: State, x: Any, y: Any, mask: Any) -> tuple[Any, Any]:
        self._check_state(state)
        x = _data.check_inputs(self._parts.model, x)
        return x, _data.check_targets(self._parts.model, y, _data.count_rows(x), mask)

    def _check_state(self, state: State, member: int | None = None) -> None:
        if not isinstance(state, State):
            raise TypeError(f"state must come from init, step or run, got {type(state).__name__}")
        _start.check_fit(self._parts, state)
        if member is not None and not is_traced(member):
            members = self._parts.members
            _checks.count("member", np.asarray(member)[()], -members)
            if member >= members:
                raise ValueError(f"member must be below {members}, the number of drift rules")

    def _plan(
        self, batch_size: int, num_samples: int, record: Sequence[str], max_records: int
    ) -> _scan.Plan:
        _checks.count("batch_size", batch_size)
        _checks.count("num_samples", num_samples, 0)
        _checks.count("max_records", max_records)
        names = (record,) if isinstance(record, str) else tuple(record)
        known = _posterior.site_names(self._parts.model)
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"record names {unknown}, but the sites are {list(known)}")
        return _scan.Plan(
            batch_size=batch_size, num_samples=num_samples, record=names, max_records=max_records
        )
