"""A trained model: its folder, its card, its ancestors and its ONNX files."""
