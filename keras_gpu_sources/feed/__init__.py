"""The way of a batch from a source's routine to Keras. `feed.py` is where to start."""
