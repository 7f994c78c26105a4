include: common.yaml
title: The default model
sources:
  dinov2-b: {data: camvid, backbone: dinov2-b}
