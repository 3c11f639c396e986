"""`unicoder finetune`: every model that the settings need, trained once, and then tested."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.base.languages import matching, standard
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.evaluation.task_measures import measure, measure_name
from unicoder.trainer.finetune import targets
from unicoder.trainer.finetune.job import PREDICTIONS, FinetuneJob, began_earlier, held_in
from unicoder.trainer.finetune.protocol import Protocol, Trial
from unicoder.trainer.finetune.report import REPORT_FILES, ModelResult, Report, Score
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.task import Choice, steps_a_pass
from unicoder.trainer.formats.items import Item, TaskName
from unicoder.trainer.formats.labelled_folder import read_folder
from unicoder.trainer.formats.labelled_sets import Key, Labelled
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.predictor import Predictor
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import outputs_of
from unicoder.trainer.runtime.session import Session, open_session
from unicoder.trainer.runtime.stopping import Signals, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.coverage import ADAPT, count_unreadable

LARGE_BATCH = 1024  # up to this, a batch may be larger than the training set


@dataclass(frozen=True)
class PlannedModel:
    """One model, and the cells of the table that it fills."""

    settings: FinetuneSettings  # with its own seed, folder, steps and warm-up
    train: Sets
    dev: Sets
    trials: list[Trial]
    dropped: int = 0  # training examples that are dev or test examples too


def finetune(
    task: TaskName, settings: FinetuneSettings, file: DeepSpeedFile, signals: Signals
) -> tuple[Stop, Report | None]:
    """Trains and tests what is still to do. There is a report once all is finished."""
    with open_session(settings, file, signals) as session, ExitStack() as stack:
        cluster = session.cluster
        cluster.by_leader(lambda: _check_out(settings))
        source = cluster.patiently(lambda: SavedModel(settings.model))
        protocol = cluster.together(lambda: protocol_of(task, settings, source.config, cluster.say))
        models = cluster.together(lambda: planned_models(protocol))
        tests = cluster.together(
            lambda: {trial.tested_on: protocol.test(trial.tested_on) for trial in protocol.trials}
        )
        data = protocol.data
        cluster.by_leader_patiently(lambda: _check_scripts(source.tokenizer, models, tests))
        new_job = partial(
            FinetuneJob,
            source=source,
            labels=data.labels,
            file=file,
            task_kind=data.task,
            is_earlier=protocol.is_earlier,
        )
        jobs = cluster.together(lambda: [new_job(m.settings, m.train, m.dev) for m in models])
        cluster.by_leader(lambda: [job.is_finished() for job in jobs])
        lock = exclusive(settings.out / ".finetune.lock", settings.out)
        cluster.by_leader(lambda: stack.enter_context(lock))

        trained: list[ModelResult] = []
        for number, (model, job) in enumerate(zip(models, jobs, strict=True), 1):
            cluster.say(f"model {number} of {len(models)}, in {model.settings.out}")
            if stop := job.run(session) or _test(model, data, tests, session, trained):
                cluster.say(f"stopped {stop.cause}, and saved; the same command resumes")
                return stop, None
        _predict_unlabelled(protocol, models[0].settings.out, cluster)
        rows = list(dict.fromkeys(trial.row for trial in protocol.trials))
        report = Report(
            task,
            settings.model,
            rows,
            protocol.columns,
            protocol.averaged,
            trained,
            measure_name(data.task, data.labels),
        )
        cluster.by_leader(lambda: report.write(settings.out))
        cluster.say(f"wrote results.json, results.md and results.png in {settings.out}")
        return Stop.NO, report


def _check_scripts(
    tokenizer: Tokenizer, models: list[PlannedModel], tests: dict[Key, list[Item]]
) -> None:
    sets = {f"the training data in {k}": v for model in models for k, v in model.train.items()}
    sets |= {f"the test data in {key.language}": items for key, items in tests.items()}
    remedy = f"{ADAPT}; or leave it out with --source and --target"
    for where, items in sets.items():
        count_unreadable(tokenizer, (item.first + item.second for item in items), where, remedy)


def _check_out(settings: FinetuneSettings) -> None:
    if settings.out.resolve() == settings.data.resolve():
        raise UserError(
            f"--out is the --data folder, so the results would be read as data; "
            f"choose another --out, such as {settings.out / 'run'}"
        )
    outputs_of(settings.out).check(*REPORT_FILES)


def protocol_of(
    task: TaskName, settings: FinetuneSettings, config: ModelConfig, say: Callable[[str], None]
) -> Protocol:
    known, hints = _spellings(settings, config), Hints(settings.encoding, settings.sheet)
    read = partial(
        read_folder,
        out=settings.out,
        hints=hints,
        overrides=settings.lang,
        plain_classes=settings.plain_classes,
    )
    data = read(settings.data, task, (settings.source or ["en"])[0], known, settings.columns, say)

    def knows(language: str) -> bool:
        return not config.language_embeddings or language in config.languages

    if is_earlier := began_earlier(settings.out):
        say(
            "this run began under an earlier release, and keeps its training data, with any "
            "repeats of dev or test examples; for a run without them, choose another --out"
        )
    return Protocol(task, data, settings, knows, say, config.languages, is_earlier)


def _spellings(settings: FinetuneSettings, config: ModelConfig) -> list[str]:
    """The languages that an earlier run, the model or a flag names, as the first spells them."""
    _, trained_on = held_in(settings.out) or (0, ())
    known = [*trained_on, *(tag for tag in config.languages if not matching(tag, trained_on))]
    named = map(standard, (*settings.source, *settings.target, *settings.train_langs))
    return known + [tag for tag in named if not matching(tag, known)]


def planned_models(protocol: Protocol) -> list[PlannedModel]:
    """The first ever trained has the run's own folder, and the others folders inside it."""
    settings, models = protocol.settings, list[PlannedModel]()
    splits = {
        languages: protocol.splits.train_and_dev(languages)
        for languages in dict.fromkeys(trial.trained_on for trial in protocol.trials)
    }
    wanted = list(product(range(settings.seed, settings.seed + settings.seeds), splits))
    first = held if (held := held_in(settings.out)) in wanted else wanted[0]
    for seed, languages in wanted:
        name = "+".join(languages) if len(languages) <= 3 else f"{len(languages)}-languages"
        out = settings.out / "others" / f"{name}.seed-{seed}"
        out = settings.out if (seed, languages) == first else out
        trials = [trial for trial in protocol.trials if trial.trained_on == languages]
        train, dev, dropped = splits[languages]
        fewest = 0 if "epochs" in settings.model_fields_set else settings.min_steps
        steps = settings.steps or max(
            fewest, settings.epochs * steps_a_pass(train, settings.batch_size)
        )
        if settings.batch_size > max(LARGE_BATCH, examples := sum(map(len, train.values()))):
            raise UserError(
                f"--batch-size {settings.batch_size}: there are only {examples:,} examples"
            )
        warmup = steps // 10 if settings.warmup is None else settings.warmup
        own = {"seed": seed, "out": out, "steps": steps, "warmup": warmup}
        models.append(PlannedModel(settings.model_copy(update=own), train, dev, trials, dropped))
    return models


def _test(
    model: PlannedModel,
    data: Labelled,
    tests: dict[Key, list[Item]],
    session: Session,
    trained: list[ModelResult],
) -> Stop:
    """Adds the model's scores to `trained`. What an earlier attempt predicted is not done again."""
    cluster, out, scores = session.cluster, model.settings.out, []
    predictor = cache(lambda: Predictor.open(out / "model", str(cluster.device)))
    for trial in model.trials:
        key, items = trial.tested_on, tests[trial.tested_on]
        name = "-to-".join(filter(None, [key.translated_from, key.language]))
        path = out / PREDICTIONS / f"{name}.jsonl"
        predicted = cluster.by_leader(partial(_kept_predictions, path, items))
        if predicted is None:
            if stop := Stop(*cluster.highest(session.clock.reason_to_stop())):
                return stop
            cluster.say(f"testing on {len(items):,} in {name}")
            predicted = _predict(cluster.together(predictor), key.language, items, path, cluster)
        gold = [item.label for item in items]
        _, percent, margin, others = measure(data.task, data.labels, gold, predicted, key.language)
        counts = _counts(data.task, predicted), _counts(data.task, gold)
        scores.append(Score(trial.row, trial.column, percent, *counts, str(path), margin, others))
    choice = cluster.by_leader(lambda: Choice.read(out / "model"))
    train, dev = (
        {language: len(items) for language, items in s.items()} for s in (model.train, model.dev)
    )
    seed = model.settings.seed
    trained.append(ModelResult(str(out / "model"), seed, train, dev, choice, scores, model.dropped))
    return Stop.NO


def _counts(task: str, labels: list[str]) -> dict[str, int]:
    """Counts each class or tag, so that a model that gives only one can be flagged."""
    if task == "tag":
        return dict(Counter(" ".join(labels).split()))
    return {} if task else dict(Counter(labels))


def _predict_unlabelled(protocol: Protocol, run: Path, cluster: Cluster) -> None:
    """Labels the test data that has no labels of its own, with the model in `run`."""
    predictor = cache(lambda: Predictor.open(run / "model", str(cluster.device)))
    for key, items in protocol.unlabelled.items():
        name = "-to-".join(filter(None, [key.translated_from, key.language]))
        path = run / PREDICTIONS / f"{name}.unlabelled.jsonl"
        _predict(cluster.together(predictor), key.language, items, path, cluster)
        cluster.say(f"wrote {len(items):,} predictions, which cannot be scored, to {path}")


def _described(item: Item) -> dict[str, str]:
    return {"id": item.id, "text": item.first, "text_pair": item.second, "label": item.label}


def _kept_predictions(path: Path, items: list[Item]) -> list[str] | None:
    lines = [line for line, _ in read_lines(path)]
    pairs = zip(map(_described, items), lines, strict=False)
    same = len(lines) == len(items) and all(item.items() <= line.items() for item, line in pairs)
    return [line["predicted"] for line in lines] if same else None


def _predict(
    predictor: Predictor, language: str, items: list[Item], path: Path, cluster: Cluster
) -> list[str]:
    found = targets.predicted_together(predictor, items, language, cluster)

    def write() -> None:
        writing = outputs_of(path.parents[1]).writing(f"{PREDICTIONS}/{path.name}")
        with writing as draft, draft.open("w", encoding="utf-8") as file:
            for item, (label, probability) in zip(items, found, strict=True):
                line = {
                    **_described(item),
                    "predicted": label,
                    "probability": round(probability, 4),
                }
                file.write(json.dumps(line, ensure_ascii=False) + "\n")

    cluster.by_leader(write)
    return [label for label, _ in found]
