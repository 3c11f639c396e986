"""`unicoder adapt`."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from unicoder.api.command import Names, Result, StrPath, command, languages_in, names_in, taking
from unicoder.api.pretrain import pretrain_settings
from unicoder.api.process import listening, raise_if_stopped
from unicoder.errors import UserError, suggest
from unicoder.trainer.settings.pretrain import AdaptSettings
from unicoder.trainer.settings.run import flag


@taking(AdaptSettings)
@command
def adapt(
    corpus: StrPath,
    *,
    model: StrPath,
    minutes: Annotated[float, Field(gt=0, le=1e6)] = 15,
    langs: Names = (),
    new: Names = (),
    extend_vocab: Annotated[int, Field(ge=0, le=2_000_000)] = 16_000,
    exclude: StrPath | Sequence[StrPath] = (),
    keep: Names = (),
    encoding: str | None = None,
    sheet: str | None = None,
    deepspeed_config: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Teaches `model` the languages of a corpus of pairs, and returns the report.

    It finds the languages that are `new` to the model, adds up to `extend_vocab` pieces for them,
    and trains for what is left of the `minutes`. It stops and resumes as `pretrain` does.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given.keys() - AdaptSettings.model_fields:
        raise UserError(f"{flag(name)}: unknown; {suggest(name, AdaptSettings.model_fields)}")
    out = Path(given.pop("out", AdaptSettings.model_fields["out"].default)).expanduser()
    with listening() as signals:
        files = {"init_from": fspath(model), "out": out, "data": str(out / "data")}
        resolved, file = pretrain_settings(deepspeed_config, "adapt-long", **given, **files)
        from unicoder.trainer.adapt import job, report
        from unicoder.trainer.corpus.cleaning import Cleaning, checked_rules
        from unicoder.trainer.corpus.options import Options, Sizes
        from unicoder.trainer.formats.text import Hints

        excluded = list(map(Path, [exclude] if isinstance(exclude, str | PathLike) else exclude))
        options = Options(
            Path(corpus),
            out / "data",
            Sizes(new_pieces=extend_vocab),
            languages=languages_in(langs),
            new_languages=tuple(languages_in(new)),
            hints=Hints(encoding, sheet),
            cleaning=Cleaning(checked_rules(names_in(keep))),
            exclude=excluded,
        )
        raise_if_stopped(job.adapt(options, minutes, resolved, given, file, signals))
    return report.read(out)
