description: driving in snow
parameters:
  cover: [0.9, 1]
  flakes: {range: [0.3, 1], probability: 0.75}
  ground_exposure: [-0.5, 0.2]
  wet: {range: [0.1, 0.4], probability: 0.3}
  spray: {range: [0.1, 0.6], probability: 0.3}
  haze: [0.03, 0.55]
  air_brightness: [-0.1, 0.28]
  overcast: [0.6, 1]
  sky_exposure: [-0.12, 0]
  exposure: [-0.12, 0.03]
  red: {range: [-0.13, 0.03], group: tint}
  blue: {range: [0.15, -0.04], group: tint}
  saturation: [-0.5, 0]
  signals: {range: [0.2, 1], probability: 0.6}
