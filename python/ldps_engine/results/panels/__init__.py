"""The panels of figures. A `plan_*` function returns the sections that a posterior needs."""
