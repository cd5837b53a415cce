from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLES, STORED = ROOT / "examples", ROOT / "tests/stored"
