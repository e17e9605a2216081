from pathlib import Path

VARIANTS = [(path, {}) for path in sorted(Path(__file__).parents[1].glob("*.cu"))]
