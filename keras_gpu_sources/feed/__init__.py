"""The way of a batch: a source's steps, the stages that wrap them, and the reader."""
