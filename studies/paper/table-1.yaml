# Cost: 24 runs and 266,000 training steps, an estimated 3 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: common.yaml
title: "Table 1: six domains"
note: >
  CLIPstyler and PØDA have a head for each domain and are told which to use. The supplement prints
  27.57 as the source model's mean; its six cells average 29.24.
targets:
  fog: {data: acdc}
  night: {data: acdc}
  rain: {data: acdc}
  snow: {data: acdc}
  sand: {data: sand-fire}
  fire: {data: sand-fire}
prompts:
  six:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
    sand: driving in sandstorm
    fire: driving through fire
methods:
  Source: {method: source}
  Fine-tuning: {method: finetune}
  CLIPstyler: {method: clipstyler, seeds: [0]}
  PØDA: {method: poda}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  Source: {fog: 49.98, night: 18.31, rain: 38.20, snow: 39.28, sand: 19.58, fire: 10.08, mean: 29.24}
  CLIPstyler: {fog: 48.87, night: 20.83, rain: 36.97, snow: 40.31, sand: 23.16, fire: 12.36, mean: 30.42}
  PØDA: {fog: 51.54, night: 25.03, rain: 42.31, snow: 43.90, sand: 24.39, fire: 15.43, mean: 33.77}
  ULDA: {fog: 53.02, night: 24.61, rain: 45.12, snow: 46.06, sand: 25.72, fire: 19.52, mean: 35.68}
