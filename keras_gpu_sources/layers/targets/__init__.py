"""The dict of images and targets: unpacking it, selecting samples of it, and packing it."""
