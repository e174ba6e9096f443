"""`raysample doctor`: what would go wrong on this machine or cluster, and what to do about it."""
