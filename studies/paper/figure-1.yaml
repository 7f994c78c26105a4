# Cost: 49 runs and 248,000 training steps, an estimated 2 h on a GPU that sustains 100 TFLOP/s.
# --dry-run estimates it for your device. common.yaml says where to get the data.
include: common.yaml
title: "Figure 1: three to six domains"
targets:
  night: {data: acdc}
  rain: {data: acdc}
  snow: {data: acdc}
prompts:
  3 domains: {night: driving at night, rain: driving under rain, snow: driving in snow}
  4 domains:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
  5 domains:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
    game: driving in a game
  6 domains:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
    sand: driving in sandstorm
    fire: driving through fire
methods:
  Source: {method: source}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
published:
  Source: {night: 18.31, rain: 38.20, snow: 39.28}
  ULDA / 4 domains: {night: 25.40, rain: 44.94, snow: 46.00}
  ULDA / 6 domains: {night: 24.61, rain: 45.12, snow: 46.06}
