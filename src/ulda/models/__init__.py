"""Networks, and the files that hold them. Nothing here knows about training."""
