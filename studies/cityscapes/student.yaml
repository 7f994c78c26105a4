# A study does not distil. First make the student from the ULDA-plus model of default.yaml, whose
# path is under "runs" in default.json:
#   ulda distill MODEL DATA --out runs/cityscapes-mobile
include: common.yaml
title: A mobile student, on reduced Cityscapes
sources:
  mobile: {data: cityscapes, backbone: mobile}
  student: {data: cityscapes, model: ../../runs/cityscapes-mobile}
methods:
  Source: {method: source}
  ULDA-plus: {method: ulda-plus}
