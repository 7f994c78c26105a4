"""Defaults that the command line shows without loading anything heavy."""

BACKBONE = "dinov2-b"
CLIP_BACKBONE = "clip-rn50"
MOBILE_BACKBONE = "mobile"
DEMO_RECIPE = "quick"
DEMO_BACKBONE = "dinov2-s"
METHOD = "ulda-plus"
RECIPE = "standard"
SEVERITIES = "0.25,0.5,1"
FRAMES_TO_LABEL = 20
UNLABELLED_FRAMES = 500
DEMO_FOLDER = "runs/demo"
