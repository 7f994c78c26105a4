description: driving at night
parameters:
  exposure: [-1.3, -0.7]
  overcast: [0.6, 1]
  ground_exposure: [-0.6, 0]
  falloff: [0, 0.4]
  sky_exposure: [-0.7, 0.1]
  sky_red: {range: [-0.16, 0.28], group: sky}
  sky_blue: {range: [0.2, -0.35], group: sky}
  clouds: {range: [0, 0.8], probability: 0.5}
  # From white lamps to orange sodium ones, which also tint the ambient light.
  lamp_red: {range: [-0.08, 0.46], group: warmth}
  lamp_blue: {range: [0.25, -1.5], group: warmth}
  red: {range: [-0.05, 0.26], group: warmth}
  blue: {range: [0.1, -0.52], group: warmth}
  lamps: [0.4, 1]
  headlight: [0.1, 1]
  windows: [0.2, 1]
  signals: [0.3, 1]
  wet: {range: [0.2, 0.45], probability: 0.15}
  motion: [0, 1]
  blur: [0, 0.7]
  gain: [0, 0.4]
  crush: [0, 0.8]
  noise: [0.04, 0.5]
