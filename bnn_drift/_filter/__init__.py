"""The filter: its state, its step and the guards around it, and questions to a state."""

from bnn_drift._filter.draws import joint_draws, uses_tangent
from bnn_drift._filter.filter import Filter, spec_of, with_spec
from bnn_drift._filter.growth import NEW, ZERO, transplant
from bnn_drift._filter.loop import run_behind
from bnn_drift._filter.members import slices
from bnn_drift._filter.paper import bayesian_soft_reset
from bnn_drift._filter.plan import for_model, make_plan
from bnn_drift._filter.posterior import (
    belief_of,
    leader_of,
    prior_belief,
    site_names,
)
from bnn_drift._filter.records import by_site
from bnn_drift._filter.results import History, Info, Moments, Path, Posterior
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.start import init
from bnn_drift._filter.state import State
from bnn_drift._filter.validation import check_gaps, check_state

__all__ = [
    "NEW",
    "ZERO",
    "Filter",
    "History",
    "Info",
    "Moments",
    "Path",
    "Posterior",
    "Spec",
    "State",
    "bayesian_soft_reset",
    "belief_of",
    "by_site",
    "check_gaps",
    "check_state",
    "compiled",
    "for_model",
    "init",
    "joint_draws",
    "leader_of",
    "make_plan",
    "prior_belief",
    "run_behind",
    "site_names",
    "slices",
    "spec_of",
    "transplant",
    "uses_tangent",
    "with_spec",
]
