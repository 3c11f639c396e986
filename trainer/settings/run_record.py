"""RUN/config.yaml, which holds every setting of a run, and serves as a recipe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from unicoder.errors import UserError
from unicoder.trainer import migrations
from unicoder.trainer.base.address import Address
from unicoder.trainer.base.console import duration
from unicoder.trainer.base.files import check_format
from unicoder.trainer.formats.yaml_files import read_yaml, settings_bytes
from unicoder.trainer.settings.deepspeed_file import CPU_BUCKET, DeepSpeedFile

CONFIG, FORMAT = "config.yaml", 2  # recipes share its format
_NOT_RESUMED = "ranks", "new_data", "profile"  # these apply to one start of a run


@dataclass(frozen=True)
class RunRecord:
    """A run's record, split again into the settings and DeepSpeed's JSON."""

    settings: dict[str, Any]
    deepspeed: dict[str, Any]

    def beneath(self, file: DeepSpeedFile) -> DeepSpeedFile:
        """Returns `file`, with the run's own value for each key that it leaves out."""
        own = {**file.owned.model_dump(exclude_unset=True), **file.passed_on}
        kept = {
            key: value
            for key, value in self.deepspeed.items()
            if not (file.precision and key in ("bf16", "fp16"))
        }
        return DeepSpeedFile.of(kept | own, file.name)


def dump_run_record(record: Mapping[str, Any], chosen: Collection[str]) -> str:
    """`chosen` are the settings that the hardware decided. The next start decides them anew."""
    limit = record["time_limit"] and duration(record["time_limit"])
    more = {
        "time_limit": limit,
        "chosen_for_the_hardware": list(chosen),
        "started_in": str(Path.cwd()),
    }
    return yaml.safe_dump({"format": FORMAT, **record, **more}, sort_keys=False, allow_unicode=True)


def is_run_record(path: Path) -> bool:
    return path.is_file() and read_yaml(path).keys() >= {"ranks", "zero_optimization"}


def read_run_record(path: Path) -> RunRecord:
    if not (is_run_record(path) and "steps" in read_yaml(path)):
        raise UserError(f"{path} is missing or damaged; the run's first command writes it again")
    record = yaml.safe_load(settings_bytes(path))
    try:
        check_format(version := record.pop("format"), FORMAT, path)
        if "objectives" in record:
            record = migrations.pretraining_recipe(record, version)
        return _split(record)
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}); restore it") from None


def _split(record: dict[str, Any]) -> RunRecord:
    for name in (*_NOT_RESUMED, *record.pop("chosen_for_the_hardware", ["kernels"])):
        record.pop(name, None)
    if record.get("init_from"):
        del record["model"]
    record["data"] = str(Address(record["data"]))  # without any secret
    started_in = record.pop("started_in", "")
    for name in (name for name in ("data", "teacher") if record.get(name)):
        if not Path(record[name]).exists() and (path := Path(started_in, record[name])).exists():
            record[name] = str(path)  # it is resumed from another folder
    deepspeed = {key: record.pop(key) for key in ("zero_optimization", "gradient_clipping")}
    deepspeed |= {"optimizer": {"params": record.pop("adam")}, **record.pop("passed_on", {})}
    if deepspeed["zero_optimization"].get("reduce_bucket_size") == CPU_BUCKET:
        del deepspeed["zero_optimization"]["reduce_bucket_size"]  # which is set again on a CPU
    if isinstance(scheduler := record.pop("scheduler"), dict):
        deepspeed["scheduler"] = scheduler
    if precision := record.pop("precision", None):
        deepspeed |= {
            "bf16": {"enabled": precision == "bf16"},
            "fp16": {**deepspeed.get("fp16", {}), "enabled": precision == "fp16"},
        }
    return RunRecord(
        {name: value for name, value in record.items() if value is not None}, deepspeed
    )
