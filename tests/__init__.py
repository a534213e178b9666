from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SAMPLES = CHECKOUT.parent / "shared/samples"
