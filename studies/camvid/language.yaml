include: mobilenet.yaml
title: What the sentence adds
settings: {adapt.steps: 200, adapt.check: false}
targets:
  night: {data: adverse}
  weather: {data: adverse}
prompts:
  night: [driving at night]
  fog: [driving in fog]
  weather: [driving in fog, driving under rain, driving in snow]
methods:
  Source: {method: source}
  Random parameters: {method: ulda-plus, prompts: night, settings: {scene.fit: false}}
  Prompts: {method: ulda-plus}
