include: common.yaml
title: Table 1, on CamVid and real adverse frames
sources:
  clip-rn50: {data: camvid, backbone: clip-rn50}
methods:
  Source: {method: source}
  Fine-tuning: {method: finetune}
  ULDA: {method: ulda}
  ULDA-plus: {method: ulda-plus}
