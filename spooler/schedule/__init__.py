"""Decides which task starts where, from one ledger, and says why the others wait."""
