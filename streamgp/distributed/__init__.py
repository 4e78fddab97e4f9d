"""Learn partitions of a record, or several files, in parallel, and merge what they teach."""

from streamgp.distributed.learning import fit, fit_files, learn, learn_files
from streamgp.distributed.merging import fork, merge

__all__ = ["fit", "fit_files", "fork", "learn", "learn_files", "merge"]
