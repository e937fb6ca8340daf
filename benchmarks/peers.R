# Times refund on data that speed.py wrote: Rscript peers.R TASK FOLDER. Prints the median seconds of warm runs.
suppressMessages(library(refund))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[2], name)
  size <- scan(paste0(path, ".shape"), quiet = TRUE)
  values <- readBin(path, "double", prod(size))
  if (length(size) == 1) values else matrix(values, size[1], byrow = TRUE)
}
names <- grep("\\.shape$", list.files(arguments[2]), value = TRUE, invert = TRUE)
data <- sapply(names, read, simplify = FALSE)
curves <- grep("^x", names, value = TRUE)
invisible(list2env(data, globalenv()))

run <- switch(arguments[1],
  fpca.sc = function() fpca.sc(Y = replace(y, is.nan(y), NA)),
  pfr = function() pfr(reformulate(sprintf("lf(%s, k = %d)", curves, k), "y"), method = "REML",
                       family = if (all(y %in% 0:1)) binomial() else gaussian()),
  pffr = function() pffr(reformulate(c(sprintf("ff(%s, xind = time)", curves), intersect("z", names)), "y"),
                         yind = time, data = data)
)
times <- c()
while (length(times) < 2 || (length(times) < 8 && sum(times) < 3)) {
  times <- c(times, system.time(suppressWarnings(run()))[["elapsed"]])
  if (times[1] > 8) break
}
cat(median(if (length(times) > 1) times[-1] else times), "\n")
