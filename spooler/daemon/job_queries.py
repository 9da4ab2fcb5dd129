"""Answers the requests about jobs."""

ANSWERS: dict = {}
