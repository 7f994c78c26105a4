"""From images, folders and video to masks, on PyTorch or ONNX Runtime."""
