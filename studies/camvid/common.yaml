# What the studies on CamVid share. docs/results.md describes the two data sets and the source
# models. Say where the data lie with --data camvid=DATA --data adverse=DATA
recipe: standard
seeds: [0, 1, 2]
seeded_from: adapt
scales: 1
data:
  camvid: ../../data/camvid
  adverse: ../../data/adverse
targets:
  night: {data: adverse}
  weather: {data: adverse}
  day: {data: camvid, in_mean: false}
prompts:
  five: [driving at dusk, driving at night, driving in fog, driving under rain, driving in snow]
methods:
  Source: {method: source}
  Fine-tuning: {method: finetune}
  ULDA-plus: {method: ulda-plus}
