"""A model of light, weather and camera, as a pure function of tensors."""
