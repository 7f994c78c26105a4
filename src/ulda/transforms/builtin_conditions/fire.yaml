description: driving through fire
parameters:
  flames: [0.6, 1]
  smoke: [0.4, 1]
  haze: [0.05, 0.45]
  air_brightness: [-0.6, -0.1]
  air_red: {range: [0.1, 0.6], group: tint}
  air_blue: {range: [-0.1, -0.7], group: tint}
  red: {range: [0.03, 0.2], group: tint}
  blue: {range: [-0.05, -0.3], group: tint}
  overcast: [0.3, 1]
  exposure: [-0.3, 0]
  sky_exposure: [-0.2, 0]
  clouds: [0, 0.8]
  signals: {range: [0.2, 0.9], probability: 0.4}
