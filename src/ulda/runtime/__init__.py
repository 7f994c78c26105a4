"""Device, precision, processes, seeds and progress."""
