"""The twin, and the learners that train a model in it."""
