"""The entry for deepspeed, srun, torchrun and python. With no command, it pre-trains."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # In place of trainer/, whose modules must not shadow a library's. From a checkout this also
    # finds the package when it is not installed.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from unicoder.trainer.cli import main

    main(default_command="pretrain")
