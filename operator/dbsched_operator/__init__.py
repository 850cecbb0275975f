"""The operator: it turns policies into node schedules and rolls them out."""
