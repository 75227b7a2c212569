# The R side of r_peers.py: fits one model, and writes what it found as CSV files.
#
# Arguments: the folder with train.csv and test.csv, the call that fits `train`, and how many times
# to time it.

suppressMessages({
  library(lme4)
  library(mgcv)
})
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
train <- read.csv("train.csv")
test <- read.csv("test.csv")
call <- str2lang(arguments[2])

seconds <- numeric(as.integer(arguments[3]))
for (run in seq_along(seconds)) {
  seconds[run] <- sum(system.time(model <- eval(call))[c("user.self", "sys.self")])
}

write_numbers <- function(numbers, name) writeLines(sprintf("%.17g", numbers), paste0(name, ".csv"))
write_numbers(min(seconds), "seconds")
if (inherits(model, "merMod")) {
  write_numbers(predict(model, test, type = "response", allow.new.levels = TRUE), "means")
  write_numbers(fixef(model), "coefficients")
  write_numbers(sqrt(diag(as.matrix(vcov(model)))), "errors")
  spreads <- VarCorr(model)
  write_numbers(unlist(lapply(spreads[order(names(spreads))], attr, "stddev")), "spreads")
} else {
  write_numbers(predict(model, test, type = "response"), "means")
}
