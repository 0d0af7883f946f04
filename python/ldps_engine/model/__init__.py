"""The model file: its manifest, grids, archive, validation and format migrations."""
