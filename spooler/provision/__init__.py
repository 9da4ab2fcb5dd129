"""Getting agents onto machines."""
