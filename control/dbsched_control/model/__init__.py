"""A model's view of the node, and the ONNX graph that answers it."""
