"""The parameters of each kind of hidden chain, and the arrays that they give."""
