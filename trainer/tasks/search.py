"""Search: a query must find its document.

    two sequences    <s>  prompt  query  </s>        <s>  prompt  a passage of the document  </s>

The loss is contrastive, against the passages of the whole batch on all ranks. Before training, the
model picks each document's best passage for the query, and mines hard negatives: the other pairs'
documents that it ranks highest for that query. A pair then shares its batch with some of those
pairs, so a hard negative needs no encoding of its own.
"""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from unicoder.model.config import ModelConfig, SentenceConfig
from unicoder.model.heads import contrastive as head
from unicoder.trainer.base.console import progress
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.evaluation.search import DEPTH, Index
from unicoder.trainer.evaluation.task_measures import Measured, mean_of
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import FileRules, Labelled
from unicoder.trainer.formats.search_pairs import BEIR_FILES, read_search_file
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.inference.passages import SearchTokenizer
from unicoder.trainer.model_files.huggingface import require
from unicoder.trainer.objectives import contrastive
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.task import Drawn, Encoding, Say, Task

CANDIDATES, NEGATIVES = 20, 3  # hard negatives that are mined for a pair, and that join it
FILES = FileRules(read_search_file, "train.en.csv", companions=BEIR_FILES, follows_squad=True)


@dataclass(frozen=True, kw_only=True)
class Search(Task):
    """An item is a query and one relevant document. Its label has the grades of all the query's
    relevant documents, this one's first. A prediction has those of the ten documents found.
    """

    files: FileRules = FILES
    others: dict[str, list[str]] = field(default_factory=dict)  # documents that no query asks for
    searched: Sequence[Item] = ()  # the dev or test set whose documents are searched

    head = head.NAME
    collators = (contrastive.collate,)
    measure_name = "nDCG@10"
    is_contrastive = True

    def settle(self, data: Labelled, settings: FinetuneSettings, say: Say) -> Task:
        require("faiss", "finetune search", "search")
        return replace(self, others={lang: list(own) for lang, own in data.documents.items()})

    def configure(self, config: ModelConfig, items: Sequence[Item], length: int) -> ModelConfig:
        own = config.sentences or SentenceConfig(length)
        return replace(config, sentences=replace(own, length=min(own.length, length)), paired=False)

    def mine(self, model: Inference, items: Sequence[Item], encoding: Encoding) -> list[str]:
        """Labels each pair by its passage's number, and those of its hard negatives' pairs."""
        pairs_of, relevant = defaultdict[str, list[int]](list), defaultdict[str, set[str]](set)
        for number, item in enumerate(items):
            pairs_of[item.second].append(number)
            relevant[item.first].add(item.second)
        documents = {text: number for number, text in enumerate(pairs_of)}
        index = _index(model, encoding, list(documents))
        queries, texts = index.embed([item.first for item in items]), list(documents)
        labels: list[str] = []
        for item, query, hits in zip(
            items, queries, index.search(queries, CANDIDATES, exact=False), strict=True
        ):
            number = documents[item.second]
            passages = index.vectors[index.starts[number] : index.starts[number + 1]]
            wrong = [texts[hit.document] for hit in hits]
            pairs = [pairs_of[text] for text in wrong if text not in relevant[item.first]]
            negatives = [own[len(labels) % len(own)] for own in pairs]
            labels.append(json.dumps([int((passages @ query).argmax()), negatives]))
        return labels

    def arrange(
        self, order: NDArray[np.int64], pool: Sequence[Drawn], settings: FinetuneSettings
    ) -> NDArray[np.int64]:
        """Follows each pair by the hardest of its negatives that the epoch has not had yet."""
        firsts = {language: at for at, (language, _) in reversed(list(enumerate(pool)))}
        arranged: dict[int, None] = {}
        for at in order.tolist():
            if at not in arranged:
                language, item = pool[at]
                negatives = (firsts[language] + n for n in json.loads(item.label)[1])
                arranged |= dict.fromkeys(
                    [at, *[n for n in negatives if n not in arranged][:NEGATIVES]]
                )
        return np.array(list(arranged))

    def encode(self, item: Item, encoding: Encoding) -> list[Example]:
        ids, specials = _tokenizer(encoding), encoding.tokenizer.specials
        (query,), (passages,) = ids.queries([item.first]), ids.passages([item.second])
        number = json.loads(item.label)[0] if item.label.startswith("[") else 0  # once it is mined
        sides = (
            segment(encoding.row, specials.start, np.array(own, np.int32), specials.end)
            for own in (query, passages[number])
        )
        return [Example(tuple(sides), separate=True, set_number=0)]

    def within(self, items: Sequence[Item]) -> Task:
        return replace(self, searched=items)

    def predict_labels(
        self, model: Inference, items: Sequence[Item], lang: str
    ) -> list[tuple[str, float]]:
        """A query that has several items is searched for with its first, and the rest are empty."""
        if not items:
            return []
        grades: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        firsts: dict[tuple[str, str], Item] = {}
        for item in self.searched:
            grades[item.id, item.first][item.second] = item.label.split()[0]
            firsts.setdefault((item.id, item.first), item)
        texts = [*(item.second for item in self.searched), *self.others.get(lang, ())]
        documents = list(dict.fromkeys(texts))
        index, found = _index(model, Encoding.of(model, lang), documents), []
        rankings = index.search(index.embed([item.first for item in items]), DEPTH)
        for item, hits in zip(items, rankings, strict=True):
            own = grades[item.id, item.first]
            ranked = " ".join(own.get(documents[hit.document], "0") for hit in hits)
            found.append((ranked if firsts[item.id, item.first] == item else "", hits[0].score))
        return found

    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured:
        scores = [
            _dcg(list(map(int, found.split())))
            / _dcg(sorted(map(int, ideal.split()), reverse=True))
            for ideal, found in zip(gold, predicted, strict=True)
            if found
        ]
        return mean_of(np.array(scores), {})

    def question_id(self, item: Item) -> object:
        return item[:2]

    def chance_loss(self, items: Sequence[Item]) -> float:
        return math.inf  # never give up: if training does not help, the untrained model is kept


def _dcg(grades: Sequence[int]) -> float:
    return sum(grade / math.log2(rank + 2) for rank, grade in enumerate(grades[:DEPTH]))


def _tokenizer(encoding: Encoding) -> SearchTokenizer:
    return SearchTokenizer(encoding.config, encoding.tokenizer, [encoding.language] * 2)


def _index(model: Inference, encoding: Encoding, documents: Sequence[str]) -> Index:
    embedder = Embedder(model.model, model.tokenizer)
    return Index(embedder, _tokenizer(encoding), progress(documents, len(documents), "indexing"))
