"""Calculate one plan on the CT, the synthetic CT and the uncorrected scan, and compare them."""
