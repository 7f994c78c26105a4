description: driving at dusk
parameters:
  # The ground darkens faster than the sky.
  exposure: {range: [-0.2, -0.5], group: darkness}
  sky_exposure: {range: [0.08, 0.36], group: darkness}
  overcast: [0.4, 1]
  # From blue shade to a low, red sun.
  red: {range: [-0.16, 0.2], group: warmth}
  blue: {range: [0.26, -0.3], group: warmth}
  sky_red: {range: [-0.08, 0.25], group: sky}
  sky_blue: {range: [0.1, -0.25], group: sky}
  clouds: {range: [0.1, 0.8], probability: 0.6}
  signals: [0.3, 1]
  windows: {range: [0.05, 0.3], probability: 0.5}
  headlight: {range: [0.05, 0.25], probability: 0.4}
  saturation: [-0.3, 0.1]
  crush: [0, 0.4]
  noise: [0, 0.25]
