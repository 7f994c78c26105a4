# Cost: 126 runs and 474,000 training steps, an estimated 2 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: common.yaml
title: "Table 2: one-shot against zero-shot"
note: >
  SM-PPM has a model for each target, over five target images and five seeds. Its published numbers
  are from DeepLabv2 on ResNet-101, whose source model scores 13.07 (night), 32.60 (snow), 29.78
  (rain) and 36.60 (GTA5 to Cityscapes), so compare gains. The supplement does not give the prompt
  for GTA5 to Cityscapes.
sources:
  Cityscapes: {data: cityscapes, targets: [night, snow, rain], prompts: ACDC}
  GTA5:
    data: gta5
    targets: Cityscapes
    prompts: real
    settings: {scene.source: driving in a game}
targets:
  night: {data: acdc}
  snow: {data: acdc}
  rain: {data: acdc}
  Cityscapes: {data: cityscapes, split: val}
prompts:
  ACDC:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
  real: [driving]
methods:
  Source: {method: source}
  SM-PPM: {method: sm-ppm, shots: 5, seeds: [0, 1, 2, 3, 4]}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  Cityscapes / Source: {night: 18.31, snow: 39.28, rain: 38.20}
  Cityscapes / SM-PPM: {night: 14.60, snow: 35.61, rain: 32.23}
  Cityscapes / ULDA: {night: 25.40, snow: 46.00, rain: 44.94}
  GTA5 / Source: {Cityscapes: 36.38}
  GTA5 / SM-PPM: {Cityscapes: 42.80}
  GTA5 / ULDA: {Cityscapes: 42.91}
