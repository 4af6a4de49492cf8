"""Calling subscribers: the signed request, reading the answer, and what protects an endpoint."""
