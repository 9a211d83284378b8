"""Tests with the subject as the replicate, from any per-sample effects and their covariance."""
