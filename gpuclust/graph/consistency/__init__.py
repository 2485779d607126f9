"""Steps around the numeric methods that keep the result stable as the row count grows."""
