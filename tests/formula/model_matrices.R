# Writes columns.csv and model_matrices.json. Run it in this folder with Rscript.
# A column of R's model matrix is recorded as its sum with the weights sin(1), sin(2), ...
library(splines)
set.seed(1)
n <- 90
write.csv(data.frame(
  a = sample(c("p", "q", "r"), n, TRUE), b = sample(c("u", "v"), n, TRUE), flag = runif(n) < 0.5,
  x = round(rnorm(n), 2), t = sample(16, n, TRUE), dose = sample(0:2, n, TRUE), skewed = rgeom(n, 0.3),
  gappy = ifelse(runif(n) < 0.2, NA, round(runif(n), 2)), y = rpois(n, 3)
), "columns.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("columns.csv", stringsAsFactors = TRUE)

bases <- expression(
  ns(t, df = 4), ns(t), ns(skewed, df = 5), ns(x, 3) * b, ns(log(t), df = 2), 0 + ns(x, df = 3, intercept = TRUE),
  ns(t, knots = quantile(t, c(0.3, 0.6))), ns(t, df = 3, Boundary.knots = c(3, 14)), ns(x, 3) + gappy,
  bs(t), bs(skewed, df = 6), bs(t, knots = seq(4, 12, by = 4), degree = 1), bs(t, df = 5, Boundary.knots = c(3, 14)),
  poly(t, 3), poly(t, 2):a, poly(t, 2, raw = T), poly(x, 2) + gappy, scale(x) + gappy, scale(x, center = FALSE),
  scale(t, scale = 2 * sd(t))
)
others <- expression(
  a:b, 0 + a:b, a:b + x, a:b + a:x, a * b - a, a / b / flag, (a + b) / x, (a + b):(x + t), (a + b + x + flag)^3,
  0 + x + a:b, 0 + x:a + x:b, 0 + a + 1, x^2, flag:x, flag / x, flag:a, 0 + flag + x, I(t > 8):x, (t > 8) * x,
  I(!flag):x, I(1 * flag):x, I(flag == T), as.numeric(flag):x, as.logical(dose):x, ifelse(t > 8, TRUE, FALSE):x,
  I(2 * t %% 3), I(7 * t %/% 4), I(-t %% 3), I(t^2 %% 5), I(-2^2 * t), I(2^dose^2), I(t + 1 %in% 1:2), I(!x > 0),
  I(!a %in% c("p", "r")), I(t %in% seq(2, 16, 2)), I(flag | x > 0 & t > 8), I((t - 8) * (t > 8)), I(x %/% 0.1),
  I(x - mean(x)), I(x - mean(x)) + gappy, I(t > median(t)):a, I((t - min(t)) / sd(t)), log(t, 2), round(x, 1),
  round(t / 2), pmax(0, t - 8, x), asin(sqrt(t / 17)), sinpi(t / 7), as.vector(scale(x)), findInterval(t, c(4, 8)),
  cut(x, 3), cut(x, 3) + gappy, cut(t, 5), cut(t, c(0, 5, 10, Inf)), cut(t, 3, labels = FALSE),
  cut(t, c(1, 4, 8, 16), right = FALSE, include.lowest = TRUE), cut(x, quantile(x), include.lowest = TRUE),
  cut(t, 3, ordered_result = TRUE), interaction(a, b), interaction(a, flag):x, factor(paste(a, b)),
  ifelse(t > 8, "late", ifelse(t > 4, "mid", "early")), factor(dose, levels = 2:0, labels = c("h", "m", "l")),
  factor(dose, labels = c("l", "l", "h")), factor(flag, levels = c(TRUE, FALSE)), relevel(a, ref = 3),
  relevel(factor(dose), ref = 2), relevel(factor(dose), ref = "2"), C(a, contr.treatment(3)), C(a, base = 3),
  C(a, contr.treatment(3, base = 2)), C(a, contr.sum):b, C(a, helmert) * b, C(a, contr.SAS), C(a, contr.poly),
  ordered(dose) * x, 0 + ordered(dose), ordered(t %/% 3), I(ordered(a) >= "q"), as.numeric(a), as.numeric(factor(dose)),
  as.numeric(as.character(factor(dose))), ., . - a - skewed, (. - dose - t - skewed)^2
)

sums <- function(m) I(unname(drop(sin(seq_len(nrow(m))) %*% m)))
record <- function(terms, beyond) {
  text <- deparse1(terms, width.cutoff = 500)
  fit <- suppressWarnings(lm(as.formula(paste("y ~", text)), d))
  estimable <- !is.na(coef(fit))
  found <- list(terms = text, sums = sums(model.matrix(fit)[, estimable, drop = FALSE]))
  new <- transform(na.omit(d), x = 2 * x, t = 1.5 * t - 1, skewed = skewed + 3)
  if (beyond) found$beyond <- sums(suppressWarnings(model.matrix(terms(fit), new)))
  jsonlite::toJSON(found, auto_unbox = TRUE, digits = I(11))
}
lines <- c(sapply(bases, record, TRUE), sapply(others, record, FALSE))
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "model_matrices.json")
