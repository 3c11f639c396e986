"""The pictures of alignment that TensorBoard shows beside the scalars."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.base.files import atomic_output

CELL = 16  # pixels
LOW, HIGH = np.array([255, 255, 255]), np.array([8, 48, 107])
PROJECTOR = """embeddings {
  tensor_name: "held-out sentences"
  tensor_path: "projector/vectors.tsv"
  metadata_path: "projector/labels.tsv"
}
"""


@dataclass(frozen=True)
class Pictures:
    """The data for a heat map of one sentence pair, and for the embedding projector."""

    cosines: NDArray[np.float32]  # [n, m] between the tokens of one fixed pair
    legend: str
    vectors: NDArray[np.float32]  # [sentences, h]
    labels: list[tuple[str, str]]  # each one's language and text

    def heat_map(self) -> NDArray[np.uint8]:
        """Draws the cosines as an image [height, width, 3], in which darker means closer."""
        cosines = np.nan_to_num(self.cosines)
        shade = ((cosines - cosines.min()) / max(np.ptp(cosines), 1e-9))[..., None]
        image: NDArray[np.uint8] = (LOW + shade * (HIGH - LOW)).astype(np.uint8)
        return image.repeat(CELL, 0).repeat(CELL, 1)

    def write_projector(self, tensorboard: Path) -> None:
        """Writes the vectors for TensorBoard's projector, in place of any earlier ones."""
        with atomic_output(tensorboard / "projector") as draft:
            draft.mkdir()
            np.savetxt(draft / "vectors.tsv", self.vectors, "%.4g", "\t")
            rows = [("language", "sentence"), *self.labels]
            lines = (f"{language}\t{' '.join(text.split())}\n" for language, text in rows)
            (draft / "labels.tsv").write_text("".join(lines), encoding="utf-8")
        with atomic_output(tensorboard / "projector_config.pbtxt") as draft:
            draft.write_text(PROJECTOR)
