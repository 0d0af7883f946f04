"""Wall time and accuracy of whole inversions: `python -m bench.inversions`. Needs idle cores."""
