name: sums
