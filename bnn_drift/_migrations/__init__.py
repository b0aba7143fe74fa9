"""What earlier releases saved, made into what this one saves. Plain data in, plain data out."""

from bnn_drift._migrations.checkpoints import as_it_was, unfold, upgrade_checkpoint
from bnn_drift._migrations.runs import upgrade_run

__all__ = ["as_it_was", "unfold", "upgrade_checkpoint", "upgrade_run"]
