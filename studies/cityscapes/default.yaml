include: common.yaml
title: The default backbone, on reduced Cityscapes
backbone: dinov2-b
methods:
  Source: {method: source}
  Fine-tuning: {method: finetune}
  ULDA-plus: {method: ulda-plus}
