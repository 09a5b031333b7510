"""Runs on a Ray cluster. Only this folder imports ray, which is an extra."""
