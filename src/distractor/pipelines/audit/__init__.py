"""The audit pipeline: measure how negatives reduce a reader's accuracy. Plan, evaluate, publish."""
