"""A pre-training run: its data, its objectives and its model."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import torch
from scipy import sparse
from torch import Tensor

from unicoder.errors import UserError, suggest
from unicoder.model.config import ModelConfig
from unicoder.model.embeddings import TOKENS
from unicoder.model.heads import HEADS
from unicoder.model.heads.contrastive import ContrastiveOptions
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.base.languages import matching
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import SIDE_LENGTH
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.data.manifest import Manifest
from unicoder.trainer.data.objective import Objective
from unicoder.trainer.data.remote import Cache
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.model_files.warm_start import (
    first_weights,
    new_config,
    resumed_config,
)
from unicoder.trainer.objectives import (
    DEFAULT_OBJECTIVES,
    OBJECTIVES,
    bag_of_words,
    objectives_named,
)
from unicoder.trainer.objectives.report import decoded_examples
from unicoder.trainer.pretrain.advice import (
    epochs_by_language,
    long_pairs,
    repetition,
    without_effect,
)
from unicoder.trainer.pretrain.best import deliver_if_better
from unicoder.trainer.pretrain.budget import completed
from unicoder.trainer.pretrain.hold import ANCHOR_WEIGHT, is_own_teacher, with_hold
from unicoder.trainer.pretrain.initialisation import (
    neighbour_biases,
    unigram_bias,
    weights_for_rows,
)
from unicoder.trainer.pretrain.new_rows import (
    known_sides,
    translation_weights,
    with_initialised_rows,
)
from unicoder.trainer.pretrain.task import PretrainTask
from unicoder.trainer.pretrain.teacher import Teacher
from unicoder.trainer.pretrain.translation_start import translation_rows
from unicoder.trainer.runtime.checkpoint import saved_steps
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.origin import add_to_origin, public_name, record_origin
from unicoder.trainer.runtime.run_folder import BEST, outputs_of
from unicoder.trainer.runtime.session import open_session
from unicoder.trainer.runtime.stopping import Clock, Signals, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import flag

SLOW = 1.5e12  # FLOPs, or ten seconds of a CPU. Step 1 skips an evaluation that needs more.
LINES = {"mono": "sentences", "parallel": "sentence pairs", "documents": "pairs in documents"}


def pretrain(settings: PretrainSettings, file: DeepSpeedFile, signals: Signals) -> Stop:
    """Trains until the last step, or until there is a reason to stop."""
    with open_session(settings, file, signals) as session, ExitStack() as stack:
        cluster = session.cluster
        job = cluster.together(lambda: PretrainJob(settings, cluster.say))
        loop, settings = session.set_up(job, stack), job.settings
        run, say = loop.run, cluster.say
        if stop := loop.train():
            say(f"stopped {stop.cause}, and saved step {run.step}; the same command resumes")
            return stop
        if run.step > settings.steps:
            say(
                f"warning: the run is already past --steps {settings.steps}; "
                "for a shorter one, choose another --out"
            )
        if settings.keep_best and (best := cluster.by_leader(lambda: deliver_if_better(run))):
            say(
                f"the held-out loss was lowest at step {best.step}, and has risen since, "
                "so that step's model is the one delivered"
            )
        else:
            run.export()
        say(f"finished at step {run.step}; the model is in {settings.out / 'model'}")
        return stop


class PretrainJob:
    """Pre-training, as a `Job` for the session."""

    extensible = True

    def __init__(self, settings: PretrainSettings, say: Callable[[str], None]) -> None:
        self.dataset = Dataset(settings.data, Cache(settings.cache_dir, settings.cache_gb))
        manifest = self.dataset.manifest
        self.tokenizer, self.fingerprints = self.dataset.tokenizer, manifest.fingerprints()
        settings = with_hold(settings)
        objectives = _choose_objectives(settings, manifest, say)
        self.settings = completed(settings.model_copy(update={"objectives": objectives}), manifest)
        self.summary = (
            f"{len(manifest.languages)} language(s), vocabulary {manifest.vocab_size:,}; "
            f"objectives {','.join(objectives)}{long_pairs(manifest, objectives)}"
        )
        anchor_weight = ANCHOR_WEIGHT if is_own_teacher(settings) else 0
        options = ContrastiveOptions(
            settings.contrastive_margin, settings.link_weight, anchor_weight
        )
        self.plan = TrainingPlan(
            _heads_of(objectives_named(objectives)),
            settings.freeze_embeddings,
            settings.activation_checkpointing,
            options,
            muon=settings.optimizer == "muon",
            embedding_rate=settings.embedding_rate,
        )
        self.decay = settings.decay
        self.teacher: Teacher | None = None
        self._token_rows: Tensor | None = None  # of the token table, if it starts from translations
        self._new_row_weights: sparse.csr_array | None = None  # from which new rows start
        _check_teacher(self.settings)
        _check_languages(settings, manifest)

    @cached_property
    def source(self) -> SavedModel | None:
        return SavedModel(self.settings.init_from) if self.settings.init_from else None

    def config(self, saved: ModelConfig | None) -> ModelConfig:
        settings = self.settings
        if saved:
            model = resumed_config(settings, self.dataset, saved)
        else:
            model = new_config(settings, self.dataset, self.source)
        if model.gist:
            objectives = bag_of_words.added_to(objectives_named(settings.objectives))
            self.plan = replace(self.plan, heads=_heads_of(objectives))
        if settings.gist and bag_of_words.APPLIES_TO & {*settings.objectives}:
            self.summary += "; " + (bag_of_words.IS_ON if model.gist else bag_of_words.IS_OFF)
        self._known, self._new_rows = self.known_sides(model), self.new_rows(model)
        if settings.freeze_embeddings:
            self.plan = replace(self.plan, new_rows=self._new_rows)
        if settings.teacher:
            self.teacher = Teacher(settings, self.dataset, model.vector_width, self._known)
            read = sorted(set(self.teacher.reads.values()))
            self.summary += f"; the teacher reads {', '.join(read)}"
            if not saved and is_own_teacher(settings) and self.source:
                self.teacher.model = self.source  # a large tokenizer takes seconds to open
            if not saved:
                self.teacher.check()
        return model

    def known_sides(self, model: ModelConfig) -> dict[str, str]:
        """Returns, by group of pairs, the language that the source knows better, if that shows."""
        return known_sides(self.dataset, model.new_pieces)

    def new_rows(self, model: ModelConfig) -> tuple[int, ...]:
        """Returns the tokens whose rows start from their translations, and are never frozen."""
        return tuple(range(model.vocab_size - model.new_pieces, model.vocab_size))

    def task(self, model: ModelConfig, slicing: Slicing) -> PretrainTask:
        slow = not torch.cuda.is_available() and self.evaluation_flops(model) > slicing.ranks * SLOW
        # From a trained model, the first loss is the source's, which is worth waiting for.
        at_once = not slow or self.settings.init_from is not None
        settings = self.settings.model_copy(update={"gist": model.gist})
        task = PretrainTask(self.dataset, settings, model.languages, slicing, at_once)
        if self.teacher:
            task.learn_from(self.teacher, self.settings.seed)
        return task

    def prepare(self, cluster: Cluster, afresh: bool, clock: Clock) -> None:
        if self.teacher:
            self.teacher.prepare(cluster, afresh, clock)
        settings = self.settings
        if afresh and settings.translation_start and not settings.init_from:
            self._token_rows = cluster.by_leader_patiently(
                lambda: translation_rows(self.dataset, settings.hidden, settings.seed)
            )
        if afresh and self._new_rows:
            self._new_row_weights = cluster.by_leader_patiently(
                lambda: translation_weights(self.dataset, self._new_rows, self._known)
            )

    def first_weights(self, model: Unicoder) -> Iterable[tuple[str, Tensor]]:
        usual = first_weights(model, self.settings.seed, self.source, self.tokenizer)
        if self.source:
            weights = dict(usual)
            if (shares := self._new_row_weights) is not None:
                weights[TOKENS] = with_initialised_rows(weights[TOKENS], self._new_rows, shares)
            return weights.items()
        own = neighbour_biases(model.config) if model.config.attention_bias else {}
        if self._token_rows is not None:
            own |= weights_for_rows(model.config, self._token_rows)
            self._token_rows = None  # which frees the table for the rest of the run
        if self.settings.frequency_start and "words" in self.plan.heads:
            own["output_bias"] = unigram_bias(self.dataset, self.settings.mask_rarity)
        return ((name, own.get(name, value)) for name, value in usual)

    def evaluation_flops(self, model: ModelConfig) -> int:
        """Roughly counts the work of one held-out evaluation: a forward pass, with no backward."""
        settings, groups = self.settings, self.dataset.manifest.groups
        held_out = sum(g.held_out_sentences * g.tokens // max(1, g.sentences) for g in groups)
        tokens = min(settings.eval_examples * len(settings.objectives) * SIDE_LENGTH, 3 * held_out)
        return model.flops(tokens, tokens * SIDE_LENGTH, tokens // 4) // 3

    @cached_property
    def epochs(self) -> dict[str, float]:
        return epochs_by_language(self.dataset.manifest, self.settings)

    def warnings(self, afresh: bool) -> list[str]:
        return [*repetition(self.epochs), *without_effect(self.settings)]

    def begin(self, afresh: bool) -> dict[str, str]:
        out, text = self.settings.out, _text_of(self.dataset.manifest, self.settings.objectives)
        if self.settings.keep_best:
            outputs_of(out).check(BEST)
        if afresh:
            if outputs_of(out).owns(BEST):  # a first attempt may have come as far as an evaluation
                outputs_of(out).remove(BEST)
            teacher = self.settings.teacher
            taught = [f"Its teacher was {public_name(teacher)}."] if teacher else []
            record_origin(out, self.settings.init_from, [self._vocabulary(), *taught, text])
        else:  # with --new-data
            add_to_origin(out, max(saved_steps(out)), text)
        examples = decoded_examples(self.dataset, self.settings.objectives)
        return {f"examples/{name}": "\n\n".join(texts) for name, texts in examples.items()}

    def _vocabulary(self) -> str:
        own = set(self.tokenizer.pieces)
        before = set(self.source.tokenizer.pieces) if self.source else own
        edits = f": {len(own - before):,} were added, and {len(before - own):,} dropped"
        return f"Its vocabulary has {len(self.tokenizer):,} pieces{edits if own != before else ''}."


def _text_of(manifest: Manifest, objectives: list[str]) -> str:
    """Says what text the objectives draw on."""
    groups = {(g.kind, g.name): g for name in objectives for g in OBJECTIVES[name].groups(manifest)}
    lines = Counter[str]()
    for group in groups.values():
        lines[LINES[group.kind]] += group.sentences
    languages = sorted({language for group in groups.values() for language in group.languages})
    return (
        f"It was pre-trained with `{','.join(objectives)}` on "
        f"{', '.join(f'{count:,} {kind}' for kind, count in lines.items())}, "
        f"in {', '.join(languages)}."
    )


def _choose_objectives(
    settings: PretrainSettings, manifest: Manifest, say: Callable[[str], None]
) -> list[str]:
    chosen, usual = [], DEFAULT_OBJECTIVES[settings.defaults]
    for name, objective in OBJECTIVES.items():
        if objective.in_sets and settings.batch_size < 3 and not settings.objectives:
            continue  # there is no room for a set of two beside the rest
        if objective.groups(manifest):
            if name in (settings.objectives or usual):
                chosen.append(name)
        elif name in settings.objectives:
            raise UserError(f"{name} needs {objective.needs}, and {settings.data} has none")
        elif not settings.objectives and name in usual:
            say(f"leaving out {name}: it needs {objective.needs}, and the data has none")
    for setting in ("objectives", "shares", "loss_weights"):
        for name in getattr(settings, setting):
            if name not in OBJECTIVES:
                hint = suggest(name, OBJECTIVES)
                raise UserError(f"{flag(setting)}: unknown objective {name}; {hint}")
    if not chosen:
        raise UserError(f"{settings.data} has no text to train on")
    return chosen


def _check_languages(settings: PretrainSettings, manifest: Manifest) -> None:
    for name in settings.language_shares:
        if not matching(name, manifest.languages):
            known = ", ".join(manifest.languages)
            raise UserError(f"--language-shares: {settings.data} has no {name}, only {known}")


def _check_teacher(settings: PretrainSettings) -> None:
    objectives = objectives_named(settings.objectives)
    for name, objective in objectives.items():
        if objective.needs_teacher and not settings.teacher:
            raise UserError(f"{name} needs --teacher MODEL, such as sentence-transformers/LaBSE")
    for name in ("teacher", "teacher_lang", "teacher_prompt"):
        if getattr(settings, name) and not any(each.teacher for each in objectives.values()):
            raise UserError(f"{flag(name)} is for distill or contrastive; add that to --objectives")


def _heads_of(objectives: Mapping[str, Objective]) -> frozenset[str]:
    """Returns the heads that score these objectives, if they can share a run."""
    heads = {head: name for name, objective in objectives.items() for head in objective.heads}
    scoring: dict[str, str] = {}  # by kind of target, the objective whose head scores it
    for head, name in heads.items():
        if head not in HEADS and head != "recovery":
            raise UserError(f"the objective {name} names no head in {head}; {suggest(head, HEADS)}")
        kind = HEADS[head].targets if head in HEADS else ""
        if kind and (other := scoring.setdefault(kind, name)) != name:
            raise UserError(
                f"the heads of {other} and {name} would score each other's targets; "
                "choose one of the two in --objectives"
            )
    return frozenset(heads)
