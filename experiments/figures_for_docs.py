"""Where the experiments put what they make."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def results_folder() -> Path:
    """Reports and checkpoints, which are not committed."""
    folder = ROOT / "experiments" / "results"
    folder.mkdir(exist_ok=True)
    return folder


def save(figure, name: str) -> None:
    (ROOT / "docs" / "figures").mkdir(exist_ok=True)
    figure.savefig(ROOT / "docs" / "figures" / f"{name}.png", dpi=110)
