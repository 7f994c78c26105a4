description: driving in a sandstorm
parameters:
  dust: [0.2, 0.9]
  haze: [0.35, 1.2]
  air_brightness: [-0.4, 0.1]
  # From beige to deep orange. The dust also tints the light that passes through it.
  air_red: {range: [0.08, 0.27], group: tint}
  air_blue: {range: [-0.17, -0.6], group: tint}
  red: [0.01, 0.1]
  blue: {range: [-0.02, -0.32], group: tint}
  overcast: [0.6, 1]
  exposure: [-0.12, 0.03]
  signals: {range: [0.2, 0.9], probability: 0.5}
  glare: {range: [0.05, 0.3], probability: 0.15}
