"""The sources that are made of other sources."""
