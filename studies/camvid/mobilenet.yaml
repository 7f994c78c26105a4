# First train and import the network, from the top of the clone:
#   python benchmarks/users_network.py CAMVID/train smp
#   ulda import smp --classes CAMVID --normalize imagenet --out runs/mobilenet
include: common.yaml
title: An imported MobileNet
sources:
  MobileNet: {data: camvid, model: ../../runs/mobilenet}
