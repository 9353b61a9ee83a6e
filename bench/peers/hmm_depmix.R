# Two Poisson states by depmixS4 with its default settings.
# Rscript hmm_depmix.R DATA.csv prints the median CPU seconds of three fits and the best log-likelihood.
suppressMessages(library(depmixS4))
rows <- read.csv(commandArgs(TRUE)[1])
# depmixS4 reads a move's covariates from the week of departure.
rows$post_on_arrival <- 1 * (rows$week >= -1)
one_fit <- function(seed) {
  set.seed(seed)
  spent <- system.time(capture.output(found <- fit(verbose = FALSE, depmix(
    count ~ 1, rows, 2, ~ post_on_arrival + male, poisson(), ntimes = rle(rows$id)$lengths
  ))))
  c(sum(spent[1:2]), logLik(found))
}
runs <- suppressWarnings(sapply(1:3, one_fit))
cat(jsonlite::toJSON(list(seconds = median(runs[1, ]), loglik = max(runs[2, ])), digits = 8, auto_unbox = TRUE))
