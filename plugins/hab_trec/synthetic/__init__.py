"""Three invented patients and their invented trials. All of it is synthetic and model-written."""

from hab_trec.synthetic.record import render
from hab_trec.synthetic.table import patients, pool, trials

__all__ = ["patients", "pool", "render", "trials"]
