"""What earlier releases saved, made into what this one saves. Plain data in, plain data out."""

from bnn_drift._migrations.checkpoints import unfold, upgrade_checkpoint
from bnn_drift._migrations.runs import upgrade_run

__all__ = ["unfold", "upgrade_checkpoint", "upgrade_run"]
