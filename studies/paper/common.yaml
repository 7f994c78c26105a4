# What the paper's studies share. Put the data sets in data/ at the top of the clone, or say where
# they are: --data cityscapes=FOLDER --data acdc=FOLDER --data gta5=FOLDER --data sand-fire=FOLDER
recipe: paper
backbone: clip-rn50
seeds: [0, 1, 2]
settings:
  simulate.check_prompts: false # the prompts are the paper's, however well they are matched
data:
  cityscapes: cityscapes:../../data/cityscapes
  acdc: acdc:../../data/acdc
  gta5: gta5:../../data/gta5
  sand-fire: sand-fire:../../data/sand-fire
data_help:
  cityscapes: >-
    Register at https://www.cityscapes-dataset.com/register/ (free for non-commercial use), and unpack
    leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip.
  acdc: >-
    Register at https://acdc.vision.ee.ethz.ch/ (free for non-commercial use), and unpack
    rgb_anon_trainvaltest.zip and gt_trainval.zip.
  gta5: >-
    Download the images and labels from https://download.visinf.tu-darmstadt.de/data/from_games/
    (free for research, with no registration).
  sand-fire: >-
    The paper's authors publish it as Senqiao/Sand-Fire-ULDA: see https://github.com/Yangsenqiao/ULDA
sources:
  Cityscapes: {data: cityscapes}
targets:
  fog: {data: acdc}
  night: {data: acdc}
  rain: {data: acdc}
  snow: {data: acdc}
prompts:
  ACDC:
    fog: driving in fog
    night: driving at night
    rain: driving under rain
    snow: driving in snow
