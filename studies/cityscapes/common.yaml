# The paper's task at a quarter of its size: Cityscapes at 512x256, with a few real ACDC frames in its
# 19 classes, and real sandstorms from DAWN. Say where the data lie with
# --data cityscapes=DATA --data dawn=DATA. Give these studies one --out, and they share their runs.
recipe: standard
backbone: clip-rn50
seeds: [0]
seeded_from: adapt
scales: 1
settings:
  simulate.check_prompts: false # the prompts are the paper's, however well they are matched
note: >
  The published numbers are not comparable: they are from frames of four times the side, far longer
  training and ACDC's whole validation set. Sand is the IoU of car with DAWN's boxes, and no mIoU.
  There is no labelled fire. Published means are over the four ACDC conditions.
data:
  cityscapes: ../../data/cityscapes-small
  dawn: ../../data/dawn/as-cityscapes.yaml
data_help:
  cityscapes: >-
    It is a dataset file in Cityscapes' 19 classes, with the splits train, day, night and weather.
    The frames of weather lie in the directories fog, rain and snow.
  dawn: >-
    It is a dataset file in the same classes, whose split dawn-sand has DAWN's sandstorms with the
    vehicles' boxes painted as car.
sources:
  Cityscapes: {data: cityscapes}
targets:
  fog: {data: cityscapes, split: weather, images: fog/*}
  night: {data: cityscapes}
  rain: {data: cityscapes, split: weather, images: rain/*}
  snow: {data: cityscapes, split: weather, images: snow/*}
  sand: {data: dawn, split: dawn-sand, classes: car, in_mean: false}
  day: {data: cityscapes, in_mean: false}
prompts:
  five:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
    sand: driving in sandstorm
