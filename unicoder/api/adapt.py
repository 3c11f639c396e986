"""`unicoder adapt`."""

from os import fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from unicoder.api.command import Result, command_with
from unicoder.api.options import (
    AnyModel,
    Corpus,
    DeepSpeedConfig,
    Encoding,
    Exclude,
    Header,
    Names,
    OnlyLangs,
    Separator,
    Sheet,
    languages_in,
    names_in,
    paths_in,
)
from unicoder.api.pretrain import pretrain_settings
from unicoder.api.process import listening, raise_if_stopped
from unicoder.trainer.settings.pretrain import AdaptSettings


@command_with(AdaptSettings)
def adapt(
    corpus: Corpus,
    *,
    model: AnyModel,
    minutes: Annotated[float, Field(gt=0, le=1e6), "roughly how long the job may take"] = 15,
    langs: OnlyLangs = (),
    new: Annotated[Names, "the languages that the model does not know (default: measured)"] = (),
    extend_vocab: Annotated[int, Field(ge=0, le=2_000_000), "the most tokens to add"] = 16_000,
    exclude: Exclude = (),
    keep: Annotated[Names, "cleaning rules to turn off, as in `prepare`"] = (),
    encoding: Encoding = None,
    sheet: Sheet = None,
    separator: Separator = None,
    header: Header = None,
    deepspeed_config: DeepSpeedConfig = None,
    **settings: Any,
) -> Result:
    """Teaches a trained encoder a new language, from sentence pairs.

    It finds the languages that are new to the model, adds tokens for them, and trains for the time
    that is left. It stops and resumes as `pretrain` does.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    out = Path(given.pop("out", AdaptSettings.model_fields["out"].default)).expanduser()
    with listening() as signals:
        files = {"init_from": fspath(model), "out": out, "data": str(out / "data")}
        resolved, file = pretrain_settings(deepspeed_config, "adapt-long", **given, **files)
        from unicoder.trainer.adapt import job, report
        from unicoder.trainer.corpus.cleaning import Cleaning, checked_rules
        from unicoder.trainer.corpus.options import Options, Sizes
        from unicoder.trainer.formats.text import Hints

        excluded = list(map(Path, paths_in(exclude)))
        options = Options(
            Path(corpus),
            out / "data",
            Sizes(new_pieces=extend_vocab),
            languages=languages_in(langs),
            new_languages=tuple(languages_in(new)),
            hints=Hints(encoding, sheet, separator, header),
            cleaning=Cleaning(checked_rules(names_in(keep))),
            exclude=excluded,
        )
        raise_if_stopped(job.adapt(options, minutes, resolved, given, file, signals))
    return report.read(out)
