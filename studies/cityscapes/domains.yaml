include: common.yaml
title: Three against six domains, on reduced Cityscapes
prompts:
  three: {night: driving at night, rain: driving under rain, snow: driving in snow}
  six:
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
