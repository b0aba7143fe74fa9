"""Fitting a block of past rows, which unlike a stream can be revisited until the answer settles."""

from bnn_drift.inference._block.block import Block, Fitter, make_block
from bnn_drift.inference._block.chain import nuts_draws
from bnn_drift.inference._block.least_squares import LeastSquares
from bnn_drift.inference._block.variational import Variational

__all__ = ["Block", "Fitter", "LeastSquares", "Variational", "make_block", "nuts_draws"]
