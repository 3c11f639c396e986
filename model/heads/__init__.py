"""The heads, which turn the encoder's states into losses. Each is one file and one line here."""

from unicoder.model.heads import (
    classifier,
    contrast,
    distill,
    gist,
    helper,
    pairs,
    span,
    tagger,
    words,
)
from unicoder.model.heads.head import Head

HEADS = {
    "words": Head(words.score, "transform", words.build, targets="words"),
    "pairs": Head(pairs.score, "pair_classifier", pairs.build, optional=True, targets="pairs"),
    "gist": Head(gist.score, "gist", gist.build, optional=True),
    "classifier": Head(classifier.score, "classifier", classifier.build, of_a_task=True),
    "helper": Head(helper.score, "helper", helper.build, optional=True, of_a_task=True),
    "tagger": Head(tagger.score, "tagger", tagger.build, of_a_task=True),
    "span": Head(span.score, "span", span.build, of_a_task=True),
    "contrast": Head(contrast.score, "sentence", contrast.build),
    "distill": Head(distill.score, "sentence"),
}
