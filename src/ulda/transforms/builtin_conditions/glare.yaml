description: driving into the glare of the sun
parameters:
  glare: [0.5, 1]
  lamp_red: {range: [0, 0.25], group: warmth}
  lamp_blue: {range: [0, -0.55], group: warmth}
  # The camera exposes for the bright sky, so backlit objects are dark.
  exposure: {range: [0.03, -0.2], group: backlight}
  sky_exposure: {range: [0.05, 0.3], group: backlight}
  ground_exposure: [0, 0.6]
  haze: [0, 0.15]
  contrast: [0, 0.4]
