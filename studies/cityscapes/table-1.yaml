include: common.yaml
title: Table 1, on reduced Cityscapes
seeds: [0, 1, 2]
methods:
  Source: {method: source}
  Fine-tuning: {method: finetune}
  CLIPstyler: {method: clipstyler}
  PØDA: {method: poda}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  Source: {fog: 49.98, night: 18.31, rain: 38.20, snow: 39.28, mean: 36.44}
  CLIPstyler: {fog: 48.87, night: 20.83, rain: 36.97, snow: 40.31, mean: 36.75}
  PØDA: {fog: 51.54, night: 25.03, rain: 42.31, snow: 43.90, mean: 40.70}
  ULDA: {fog: 53.02, night: 24.61, rain: 45.12, snow: 46.06, mean: 42.20}
