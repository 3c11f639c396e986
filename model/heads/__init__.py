"""The heads, which turn the encoder's states into losses. Each is one file and one line here."""

from unicoder.model.heads import classifier, contrast, pairs, words
from unicoder.model.heads.head import Head

HEADS = {
    "words": Head(words.score, "transform", words.build),
    "pairs": Head(pairs.score, "pair_classifier", pairs.build, optional=True),
    "classifier": Head(classifier.score, "classifier", classifier.build),
    "contrast": Head(contrast.score),
}
