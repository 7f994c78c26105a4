# Cost: 24 runs and 266,000 training steps, an estimated 3 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: table-1.yaml
title: "Figure 2: predictions side by side"
figures:
  predictions: [Source, CLIPstyler, PØDA, ULDA, ULDA-plus]
