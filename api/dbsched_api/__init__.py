"""The resources, labels and bundle manifest that every other part agrees on. No I/O."""
