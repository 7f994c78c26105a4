# Cost: 40 runs and 248,000 training steps, an estimated 2 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: common.yaml
title: ULDA without each of its parts
methods:
  Source: {method: source}
  Fine-tuning: {method: finetune}
  Noise: {method: noise}
  ULDA: {method: ulda}
  no region loss: {method: ulda, settings: {simulate.region: 0}}
  no pixel loss: {method: ulda, settings: {simulate.pixel: 0}}
  no domain consistency: {method: ulda, settings: {simulate.domain_consistency: 0}}
  no rectifier: {method: ulda, settings: {rectifier.enabled: false}}
  ULDA-plus: {method: ulda-plus}
published:
  Source: {fog: 49.98, night: 18.31, rain: 38.20, snow: 39.28, mean: 36.44}
  ULDA: {fog: 53.55, night: 25.40, rain: 44.94, snow: 46.00, mean: 42.47}
