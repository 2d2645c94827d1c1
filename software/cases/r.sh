# R fits a model, works in parallel and draws a PDF.
# needs: Rscript
# packages: r-base-core

# --- host
cat >fit.R <<'EOF'
print(round(coef(lm(mpg ~ wt, mtcars)), 3))
print(unlist(parallel::mclapply(1:4, function(n) n^2, mc.cores = 2)))
pdf(chart <- tempfile()); plot(mtcars$wt); invisible(dev.off())
print(readChar(chart, 4, useBytes = TRUE))
EOF
# --- run
Rscript fit.R
