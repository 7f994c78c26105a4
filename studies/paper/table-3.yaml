# Cost: 38 runs and 472,000 training steps, an estimated 2 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: common.yaml
title: "Table 3: with and without noise in source training"
note: >
  The supplement swaps rain and snow in its PØDA and ULDA rows. The plain rows here are put right
  from its Tables 1 and 2. Nothing shows whether the "-G" rows are swapped too; they stand as printed.
sources:
  plain: {data: cityscapes}
  G: {data: cityscapes, style_noise: true}
methods:
  Source: {method: source}
  PØDA: {method: poda}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  plain / Source: {fog: 49.98, night: 18.31, rain: 38.20, snow: 39.28, mean: 36.44}
  plain / PØDA: {fog: 51.54, night: 25.03, rain: 42.31, snow: 43.90, mean: 40.65}
  plain / ULDA: {fog: 53.55, night: 25.40, rain: 44.94, snow: 46.00, mean: 42.47}
  G / Source: {fog: 51.48, night: 21.07, rain: 42.38, snow: 42.84, mean: 39.69}
  G / PØDA: {fog: 52.87, night: 24.86, rain: 43.17, snow: 44.34, mean: 41.31}
  G / ULDA: {fog: 54.21, night: 25.94, rain: 47.15, snow: 46.02, mean: 43.33}
