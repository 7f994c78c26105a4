description: driving with mud on the lens
parameters:
  dirt: [0.55, 1]
  blur: [0, 0.8]
  drops: {range: [0.4, 0.9], probability: 0.2}
  contrast: [-0.3, 0]
