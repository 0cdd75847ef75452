"""What finished runs tell: their entries, comparisons, reopened models and warm starts."""
