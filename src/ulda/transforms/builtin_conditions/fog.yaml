description: driving in fog
parameters:
  haze: [0.6, 1.8]
  air_brightness: [-0.35, 0.22]
  air_red: {range: [-0.13, 0.04], group: tint}
  air_blue: {range: [0.14, -0.06], group: tint}
  overcast: [0.7, 1]
  exposure: [-0.15, 0]
  saturation: [-0.4, 0]
  signals: {range: [0.2, 1], probability: 0.7}
  spray: {range: [0.1, 0.5], probability: 0.25}
  blur: {range: [0.2, 0.9], probability: 0.4}
