description: driving in rain
parameters:
  wet: [0.55, 1]
  streaks: {range: [0.3, 1], probability: 0.65}
  spray: {range: [0.2, 1], probability: 0.7}
  drops: {range: [0.5, 1], probability: 0.3}
  windscreen: {range: [0.5, 1], probability: 0.4}
  haze: [0.05, 0.45]
  air_brightness: [-0.4, 0.15]
  overcast: [0.7, 1]
  clouds: {range: [0.1, 0.7], probability: 0.6}
  exposure: [-0.16, 0.03]
  sky_exposure: [-0.15, 0]
  red: {range: [-0.14, 0.02], group: tint}
  blue: {range: [0.12, -0.03], group: tint}
  saturation: [-0.45, 0]
  signals: {range: [0.3, 1], probability: 0.75}
