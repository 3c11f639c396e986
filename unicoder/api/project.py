"""`unicoder project`."""

from pathlib import Path
from typing import Annotated, Literal, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
    Count,
    Layer,
    Names,
    Overwrite,
    PairLangs,
    Precision,
    Reading,
    StrPath,
    TagNames,
    names_in,
    two_languages,
)
from unicoder.errors import UserError
from unicoder.trainer.settings.run import Word


@command
def project(
    labelled: Annotated[StrPath, "tagged words, or questions with their answers"],
    translation: Annotated[StrPath, "their translation, as raw text or in the same format"],
    *,
    model: AnyModel,
    out: Annotated[StrPath, "the labelled translation, in the format that its name gives"],
    langs: PairLangs = (),
    words: Annotated[
        Literal["tokenised", "raw"] | None, Word, "whether the translation is tokenised or raw"
    ] = None,
    columns: Annotated[Names, "the labelled file's columns of words and of tags"] = (),
    tag_names: TagNames = (),
    picture: Annotated[StrPath | None, "draw one example in this .svg, .png or .pdf file"] = None,
    example: Annotated[Count, "the number of the example to draw"] = 1,
    layer: Layer = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Carries entities, word tags or answer spans to a translation.

    An example whose labels do not all carry over is left out, and its id is in the result.
    """
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.labelled_sets import Request
    from unicoder.trainer.formats.naming import read_name
    from unicoder.trainer.formats.output import check_form
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.mining.picture import Picture
    from unicoder.trainer.mining.project import Projection
    from unicoder.trainer.tasks import marking_task

    paths, out, hints = [Path(labelled), Path(translation)], Path(out), Hints(**reading)
    languages = two_languages(langs) or [read_name(path).language or "" for path in paths]
    if not all(languages):
        raise UserError("the files' names do not give their languages; give both, as --langs en,de")
    file = hints.on(paths[0])
    task = marking_task(file, Path("out.json")) or marking_task(file, Path("out.conll"))
    assert task  # as any file may be read as tags
    check_form(out, task.written)
    target = OutputFile(out, "project", overwrite, paths)
    drawing = picture and Picture(OutputFile(Path(picture), "project", overwrite, paths), example)
    request = Request(hints=hints, columns=names_in(columns), tag_names=names_in(tag_names))
    tokenised = words == "tokenised" if words else None
    with target.writing() as draft:
        projection = Projection.open(
            task, file, request, LazyModel(model, precision, layer), languages
        )
        translations = task.read_translations(
            hints.on(paths[1]), projection.items, projection.aligner, tokenised
        )
        if drawing:
            projection.draw(drawing, translations)
        return {"out": str(out)} | projection.write(translations, out, draft)
