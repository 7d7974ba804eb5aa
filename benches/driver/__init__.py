"""Runs mct and its peers on the same data, checks their answers, and reports the times."""
