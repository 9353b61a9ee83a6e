"""Posterior sampling for every engine. Each sampler takes `Settings` and returns a `Posterior`.

A smooth posterior, whitened so that its mode is 0 and its curvature there is the identity::

    def log_density(position, data): ...          # scalar
    def record(position, data): ...               # {"coef": ..., "effects": ...}, what a draw keeps

    settings = Settings(seed=seed, checkpoint=checkpoint)
    posterior = sample_hamiltonian(log_density, dimension, data, settings, record, watch=["coef"])

That is NUTS; `trajectory=2.0` makes it HMC of about that length. With few parameters and a costly
density, `sample_importance(batched_log_density, mode, covariance, data, settings)` needs far fewer
evaluations; if it is not `converged`, fall back on NUTS. Any other Markov chain is a pure function
`step(key, state, data, iteration) -> (state, draw)` given to `run_chains`.

Functions are compiled once for each shape of `data` (a pytree of arrays), provided they are equal from call
to call: use module-level functions or frozen dataclasses with `__call__`, never a fresh closure or `partial`.

Then::

    posterior.converged, posterior.reason, posterior.sampler
    posterior.draws["coef"]                       # (chains, draws, ...); posterior.flat("coef") pools chains
    posterior.table({"coef": term_names})         # parameter, mean, sd, lower, upper, ess, rhat
    posterior.to_datatree({"coef": term_names})   # for ArviZ
    posterior.with_draws(odds=...)                # add quantities computed from the draws
    posterior.describe()                          # a sentence for a summary
    loo(log_likelihood), waic(log_likelihood), dic(log_likelihood)    # of a draws x units array
    plot_trace(posterior, labels), plot_autocorrelation(posterior, labels)

A `Posterior` is savable as a field of a result.
"""

from zinflate.sampling.chains import run_chains
from zinflate.sampling.criteria import Criterion, dic, loo, waic
from zinflate.sampling.hamiltonian import sample_hamiltonian
from zinflate.sampling.importance import checked_against, sample_importance
from zinflate.sampling.plots import plot_autocorrelation, plot_trace
from zinflate.sampling.posterior import Posterior
from zinflate.sampling.settings import Settings

__all__ = [
    "Criterion",
    "Posterior",
    "Settings",
    "checked_against",
    "dic",
    "loo",
    "plot_autocorrelation",
    "plot_trace",
    "run_chains",
    "sample_hamiltonian",
    "sample_importance",
    "waic",
]
