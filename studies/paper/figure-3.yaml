# Cost: 5 runs and 204,000 training steps, an estimated 1 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: common.yaml
title: "Figure 3: source, simulated, rectified and real features"
seeds: [0]
methods:
  Source: {method: source}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  Source: {fog: 49.98, night: 18.31, rain: 38.20, snow: 39.28, mean: 36.44}
  ULDA: {fog: 53.55, night: 25.40, rain: 44.94, snow: 46.00, mean: 42.47}
figures:
  map: ULDA
