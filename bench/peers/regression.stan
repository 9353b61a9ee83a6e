// Study A's model, hurdle or zero-inflated, with the default priors of zinflate. Rows with a count
// above 0 come first. Covariates are centred, and effects are non-centred.
data {
  int rows; int positives; int people; int terms; int inflated;
  array[rows] int y; array[rows] int person;
  matrix[rows, terms] x;
  vector[terms] scales;
}
transformed data {
  array[rows] int is_zero;
  for (row in 1:rows) is_zero[row] = y[row] == 0;
  row_vector[terms] centre = rep_row_vector(1.0 / rows, rows) * x;
  matrix[rows, terms] centred = x - rep_matrix(centre, rows);
  matrix[positives, terms] x_used = centred[:positives];
  matrix[rows - positives, terms] x_zero = centred[positives + 1:];
  array[positives] int user = person[:positives];
  array[rows - positives] int abstainer = person[positives + 1:];
  vector[positives] y_used = to_vector(y[:positives]);
}
parameters {
  real mean_score; real zero_score;
  vector[terms] mean_slopes; vector[terms] zero_slopes;
  vector<lower=0>[2] sds; real<lower=-1, upper=1> correlation;
  vector[people] first_scores; vector[people] second_scores;
}
model {
  vector[people] mean_level = mean_score + sds[1] * first_scores;
  vector[people] zero_level = zero_score + sds[2] * correlation * first_scores + sds[2] * sqrt(1 - square(correlation)) * second_scores;
  vector[positives] logit = mean_level[user] + x_used * mean_slopes;
  vector[positives] log_none = -7 * log1p_exp(logit);
  target += dot_product(y_used, logit) + sum(log_none);
  if (inflated) {
    vector[rows] zero = zero_level[person] + centred * zero_slopes;
    vector[rows - positives] none = -7 * log1p_exp(mean_level[abstainer] + x_zero * mean_slopes);
    target += sum(none + log1p_exp(zero[positives + 1:] - none)) - sum(log1p_exp(zero));
  } else {
    target += -sum(log1m_exp(log_none));
    is_zero ~ bernoulli_logit_glm(centred, zero_level[person], zero_slopes);
  }
  mean_score ~ normal(0, 5); zero_score ~ normal(0, 5);
  mean_slopes ~ normal(0, scales); zero_slopes ~ normal(0, scales);
  sds ~ normal(0, 2.5); target += log1m(square(correlation));
  first_scores ~ std_normal(); second_scores ~ std_normal();
}
generated quantities {
  real mean_intercept = mean_score - centre * mean_slopes;
  real zero_intercept = zero_score - centre * zero_slopes;
}
