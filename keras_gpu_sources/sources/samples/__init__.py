"""`SampleSource`: its items, its workers, and how samples become a batch."""
