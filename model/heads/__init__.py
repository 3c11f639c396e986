"""The heads, which turn the encoder's states into losses. Each is one file and one line here."""

from unicoder.model.heads import (
    auxiliary,
    bag_of_words,
    classifier,
    contrastive,
    distill,
    pairs,
    pooling,
    span,
    tagger,
    words,
)
from unicoder.model.heads.head import Head

HEADS = {
    "words": Head(words.score, "transform", words.build, targets="words"),
    "pairs": Head(pairs.score, "pair_classifier", pairs.build, optional=True, targets="pairs"),
    "bag_of_words": Head(bag_of_words.score, "gist", bag_of_words.build, optional=True),
    "classifier": Head(classifier.score, "classifier", classifier.build, of_a_task=True),
    "auxiliary": Head(auxiliary.score, "helper", auxiliary.build, optional=True, of_a_task=True),
    "tagger": Head(tagger.score, "tagger", tagger.build, of_a_task=True),
    "span": Head(span.score, "span", span.build, of_a_task=True),
    "contrastive": Head(contrastive.score, "sentence", pooling.build, reads_last=False),
    "distill": Head(distill.score, "sentence", reads_last=False),
}
