# Rscript regression.R DATA.csv CALL BUDGET AFTER: the median seconds of CALL on the data `d`, and the value of
# AFTER, an expression in CALL's `result`.
suppressWarnings(suppressMessages({library(glmmTMB); library(pscl)}))
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
call <- parse(text = arguments[2])
seconds <- numeric()
while (sum(seconds) < as.numeric(arguments[3]) && length(seconds) < 200) {
  start <- Sys.time()
  result <- suppressWarnings(suppressMessages(eval(call)))
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
# The first run loads code, which a user pays for once.
if (length(seconds) > 1) seconds <- seconds[-1]
result <- suppressWarnings(eval(parse(text = arguments[4])))
cat(jsonlite::toJSON(list(seconds = median(seconds), result = as.numeric(result)), digits = NA, na = "null"))
