"""Times bpspool beside its peers; scripts/bench runs it."""
