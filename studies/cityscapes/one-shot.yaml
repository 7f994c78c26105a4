include: common.yaml
title: One-shot against zero-shot, on reduced Cityscapes
sources:
  Cityscapes: {data: cityscapes, targets: [night, rain, snow]}
note: >
  The published numbers are not comparable. SM-PPM's are from DeepLabv2 on ResNet-101, whose source
  model scores 13.07 (night), 29.78 (rain) and 32.60 (snow), so compare gains. Its row is scored
  without the frame that it was shown.
methods:
  Source: {method: source}
  SM-PPM: {method: sm-ppm}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  Source: {night: 18.31, rain: 38.20, snow: 39.28}
  SM-PPM: {night: 14.60, rain: 32.23, snow: 35.61}
  ULDA: {night: 25.40, rain: 44.94, snow: 46.00}
