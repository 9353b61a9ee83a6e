# The model of hmm.stan with sampled states, as the source study fitted it.
# Rscript hmm_jags.R DATA.json ITERATIONS prints the CPU seconds and the draws of two chains.
suppressMessages(library(rjags))
arguments <- commandArgs(TRUE)
iterations <- as.integer(arguments[2])
data <- jsonlite::fromJSON(arguments[1])
model <- "model {
  for (person in 1:people) {
    low[person] ~ dnorm(mu_low, pow(sd_low, -2))
    gap[person] ~ dlnorm(mu_log_gap, pow(sd_log_gap, -2))
    rate[person, 1] <- exp(low[person])
    rate[person, 2] <- exp(low[person] + gap[person])
    logit(p_zero[person]) <- zero_intercept + inprod(traits[person, ], zero_coef)
    by_person[person] <- trans_intercept + inprod(traits[person, ], trans_traits)
    high[1, person] ~ dbern(p_init)
    for (week in 2:weeks) {
      high[week, person] ~ dbern(ilogit(by_person[person] + by_week[week] + persistence * high[week - 1, person]))
    }
    for (week in 1:weeks) {
      forced[week, person] ~ dbern(p_zero[person])
      count[week, person] ~ dpois((1 - forced[week, person]) * rate[person, high[week, person] + 1] + 1e-10)
    }
  }
  by_week <- change %*% trans_change
  p_init ~ dunif(0, 1)
  trans_intercept ~ dnorm(0, 0.04)
  persistence ~ dnorm(0, 0.04)
  zero_intercept ~ dnorm(0, 0.04)
  for (j in 1:4) { trans_traits[j] ~ dnorm(0, 0.16); zero_coef[j] ~ ddexp(0, 1) }
  for (j in 1:2) { trans_change[j] ~ dnorm(0, 0.16) }
  mu_low ~ dnorm(0, 1 / 2.25)
  mu_log_gap ~ dnorm(0, 4)
  sd_low ~ dnorm(0, 4) T(0, )
  sd_log_gap ~ dnorm(0, 4) T(0, )
}"
start <- function(seed) list(
  high = 1 * (data$count > 2), forced = 0 * data$count, persistence = 2,
  .RNG.name = "base::Mersenne-Twister", .RNG.seed = seed
)
chains <- jags.model(textConnection(model), data, lapply(1:2, start), n.chains = 2, n.adapt = 0, quiet = TRUE)
watched <- c("p_init", "trans_intercept", "persistence", "trans_traits", "trans_change", "zero_intercept",
             "zero_coef", "mu_low", "mu_log_gap", "sd_low", "sd_log_gap")
spent <- system.time({
  adapt(chains, iterations %/% 5, end.adaptation = TRUE, progress.bar = "none")
  draws <- coda.samples(chains, watched, iterations, progress.bar = "none")
})
cat(jsonlite::toJSON(list(seconds = sum(spent[1:2]), draws = lapply(draws, function(x) unclass(as.matrix(x))))))
