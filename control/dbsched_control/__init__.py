"""From a snapshot of a node to a plan for it. The agent and the twin both run this code."""

import os

# Unless this is set before it loads, onnxruntime stores a device id and reports to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
