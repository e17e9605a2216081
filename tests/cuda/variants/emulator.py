from pathlib import Path

VARIANTS = [(Path(__file__).parents[1] / "faults.cu", {})]
