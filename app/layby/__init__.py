"""Layby: a retry service for parked aggregates."""
