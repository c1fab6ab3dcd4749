"""A mixture of t distributions that covers a posterior whatever its labels, and the moves that it guides."""
