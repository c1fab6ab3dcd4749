"""From a data frame to validated sequences and design matrices."""
