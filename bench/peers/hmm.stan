// The two-state zero-inflated Poisson model with subject effects, on a complete panel.
// Every statement acts on all people at once, and what does not change by week is computed once.
data {
  int people;
  int weeks;
  matrix[people, 4] traits;
  matrix[weeks, 2] change;
  array[weeks] vector[people] count;
}
transformed data {
  array[weeks] vector[people] is_zero;
  array[weeks] vector[people] log_factorial;
  for (week in 1:weeks) {
    log_factorial[week] = lgamma(count[week] + 1);
    for (person in 1:people) is_zero[week, person] = count[week, person] == 0;
  }
}
parameters {
  real<lower=0, upper=1> p_init;
  real trans_intercept;
  real persistence;
  vector[4] trans_traits;
  vector[2] trans_change;
  real zero_intercept;
  vector[4] zero_coef;
  real mu_low;
  real mu_log_gap;
  real<lower=0> sd_low;
  real<lower=0> sd_log_gap;
  vector[people] score_low;
  vector[people] score_gap;
}
model {
  vector[people] low = mu_low + sd_low * score_low;
  vector[people] high = low + exp(mu_log_gap + sd_log_gap * score_gap);
  vector[people] zero_logit = zero_intercept + traits * zero_coef;
  vector[people] p_zero = inv_logit(zero_logit);
  vector[people] log_counted = log1m_inv_logit(zero_logit);
  vector[people] base_low = log_counted - exp(low);
  vector[people] base_high = log_counted - exp(high);
  vector[people] by_person = trans_intercept + traits * trans_traits;
  vector[weeks] by_week = change * trans_change;
  vector[people] p_high = rep_vector(p_init, people);
  for (week in 1:weeks) {
    vector[people] forced = p_zero .* is_zero[week];
    vector[people] if_low = forced + exp(base_low + count[week] .* low - log_factorial[week]);
    vector[people] if_high = forced + exp(base_high + count[week] .* high - log_factorial[week]);
    vector[people] joint = p_high .* if_high;
    vector[people] evidence = joint + (1 - p_high) .* if_low;
    target += sum(log(evidence));
    if (week < weeks) {
      vector[people] rise = inv_logit(by_person + by_week[week + 1]);
      vector[people] stay = inv_logit(by_person + (by_week[week + 1] + persistence));
      p_high = rise + (stay - rise) .* (joint ./ evidence);
    }
  }
  [trans_intercept, persistence, zero_intercept] ~ normal(0, 5);
  append_row(trans_traits, trans_change) ~ normal(0, 2.5);
  zero_coef ~ double_exponential(0, 1);
  mu_low ~ normal(0, 1.5);
  [mu_log_gap, sd_low, sd_log_gap] ~ normal(0, 0.5);
  score_low ~ std_normal();
  score_gap ~ std_normal();
}
