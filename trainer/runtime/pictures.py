"""What TensorBoard shows of alignment, beside the scalars."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.runtime.run_folder import outputs_of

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
    cosines: NDArray[np.float32]  # [n, m] between the tokens of one fixed pair
    legend: str
    vectors: NDArray[np.float32]  # [sentences, h]
    labels: list[tuple[str, str]]  # each one's language and text

    def heat_map(self) -> NDArray[np.uint8]:
        """[height, width, 3]; the darker, the closer."""
        cosines = np.nan_to_num(self.cosines)
        shade = ((cosines - cosines.min()) / max(np.ptp(cosines), 1e-9))[..., None]
        image: NDArray[np.uint8] = (LOW + shade * (HIGH - LOW)).astype(np.uint8)
        return image.repeat(CELL, 0).repeat(CELL, 1)

    def write_projector(self, tensorboard: Path) -> None:
        """Only the latest vectors are kept."""
        outputs = outputs_of(tensorboard.parent)
        with outputs.writing(f"{tensorboard.name}/projector") as draft:
            draft.mkdir()
            np.savetxt(draft / "vectors.tsv", self.vectors, "%.4g", "\t")
            rows = [("language", "sentence"), *self.labels]
            lines = (f"{language}\t{' '.join(text.split())}\n" for language, text in rows)
            (draft / "labels.tsv").write_text("".join(lines), encoding="utf-8")
        outputs.write_text(f"{tensorboard.name}/projector_config.pbtxt", PROJECTOR)
