"""`unicoder finetune`: every model that the settings need, trained once, and then tested."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

from unicoder.errors import UserError, suggest
from unicoder.trainer import migrations
from unicoder.trainer.base.languages import matching, standard
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.finetune.job import (
    PREDICTIONS,
    FinetuneJob,
    begun_in,
    has_weights,
    stored_record,
)
from unicoder.trainer.finetune.parallel import PROJECTED, projected_sets, read_pairs
from unicoder.trainer.finetune.protocol import Protocol, Trial
from unicoder.trainer.finetune.report import REPORT_FILES, ModelResult, Report, Score
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.training import Choice, predict_on_all_ranks, steps_per_epoch
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_folder import read_folder
from unicoder.trainer.formats.labelled_sets import Key, Request
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import outputs_of
from unicoder.trainer.runtime.session import Session, open_session
from unicoder.trainer.runtime.stopping import Signals, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks import TASKS
from unicoder.trainer.tokenizer.coverage import ADAPT, count_unreadable

LABELLER = "others/source-only"  # the model that labels the pairs of --parallel
LARGE_BATCH = 1024  # up to this, a batch may be larger than the training set


@dataclass(frozen=True)
class PlannedModel:
    """One model, and the cells of the table that it fills."""

    job: FinetuneJob
    trials: list[Trial]
    dropped: int  # training examples that are dev or test examples too


def finetune(
    task: str, settings: FinetuneSettings, file: DeepSpeedFile, signals: Signals
) -> tuple[Stop, Report | None]:
    """Trains and tests what is still to do. There is a report once all is finished."""
    if task not in TASKS:
        raise UserError(f"unknown task {task}; {suggest(task, TASKS)}")
    with open_session(settings, file, signals) as session, ExitStack() as stack:
        cluster = session.cluster
        cluster.by_leader(lambda: _check_out(settings))
        source = cluster.patiently(lambda: SavedModel(settings.model))
        protocol = cluster.together(lambda: protocol_of(task, settings, source, cluster.say))
        models = cluster.together(lambda: planned_models(protocol, source, file))
        tests = cluster.together(
            lambda: {trial.tested_on: protocol.test(trial.tested_on) for trial in protocol.trials}
        )
        cluster.by_leader_patiently(lambda: _check_scripts(source, models, tests))
        corpus, first = settings.parallel, models[0].job
        pairs = cluster.together(lambda: read_pairs(protocol, corpus)) if corpus else None
        apart = first.settings.model_copy(update={"out": settings.out / LABELLER})
        labeller = replace(first, settings=apart)
        if pairs and stored_record(settings.out) and not (settings.out / PROJECTED).exists():
            raise UserError(f"{settings.out} was begun without --parallel; choose another --out")
        jobs = [labeller] if pairs else [model.job for model in models]
        cluster.by_leader(lambda: [job.is_finished() for job in jobs])
        lock = exclusive(settings.out / ".finetune.lock", settings.out)
        cluster.by_leader(lambda: stack.enter_context(lock))

        if pairs:
            if stop := labeller.run(session):
                return _stopped(stop, cluster)
            made = partial(projected_sets, protocol, pairs, labeller.settings.out / "model")
            projected = cluster.by_leader_patiently(lambda: made(str(cluster.device)))
            models = cluster.together(lambda: planned_models(protocol, source, file, projected))

        trained: list[ModelResult] = []
        for number, model in enumerate(models, 1):
            cluster.say(f"model {number} of {len(models)}, in {model.job.settings.out}")
            if stop := model.job.run(session) or _test(model, tests, session, trained):
                return _stopped(stop, cluster)
        predict = _predictor(models[0].job, cluster)
        for key, items in protocol.unlabelled.items():
            path = _predictions_path(models[0].job, key).with_suffix(".unlabelled.jsonl")
            predict(key.language, items, path)
            cluster.say(f"wrote {len(items):,} predictions, which cannot be scored, to {path}")
        rows = list(dict.fromkeys(trial.row for trial in protocol.trials))
        cells = rows, protocol.columns, protocol.averaged
        measure = protocol.task.measure_name, protocol.task.lowest_score
        report = Report(task, settings.model, *cells, trained, *measure)
        cluster.by_leader(lambda: report.write(settings.out))
        cluster.say(f"wrote results.json, results.md and results.png in {settings.out}")
        return Stop.NO, report


def _stopped(stop: Stop, cluster: Cluster) -> tuple[Stop, None]:
    cluster.say(f"stopped {stop.cause}, and saved; the same command resumes")
    return stop, None


def _check_scripts(
    source: SavedModel, models: list[PlannedModel], tests: dict[Key, list[Item]]
) -> None:
    sets = {f"the training data in {k}": v for model in models for k, v in model.job.train.items()}
    sets |= {f"the test data in {key.language}": items for key, items in tests.items()}
    remedy = f"{ADAPT}; or leave it out with --source and --target"
    for where, items in sets.items():
        count_unreadable(source.tokenizer, (i.first + i.second for i in items), where, remedy)


def _check_out(settings: FinetuneSettings) -> None:
    if settings.out.resolve() == settings.data.resolve():
        raise UserError(
            f"--out is the --data folder, so the results would be read as data; "
            f"choose another --out, such as {settings.out / 'run'}"
        )
    outputs_of(settings.out).check(*REPORT_FILES)


def protocol_of(
    name: str, settings: FinetuneSettings, source: SavedModel, say: Callable[[str], None]
) -> Protocol:
    """Reads the data of the task that has this name."""
    record = stored_record(settings.out)
    if has_weights(settings.out) and migrations.finetuning_predates_windows(record):
        settings = settings.as_before_0_3()
        say(
            "this run began under an earlier release, and keeps its training data, with any "
            "repeats of dev or test examples; for a run without them, choose another --out"
        )
    # A language is spelt as an earlier run, the model or a flag spells it, in that order.
    _, trained_on = begun_in(settings.out) or (0, ())
    known = list(trained_on)
    named = map(standard, (*settings.source, *settings.target, *settings.train_langs))
    for tags in (source.config.languages, named):
        known += [tag for tag in tags if not matching(tag, known)]
    request = Request(
        source=(settings.source or ["en"])[0],
        known=known,
        languages=settings.lang,
        hints=Hints(settings.encoding, settings.sheet, settings.separator, settings.header),
        columns=settings.columns,
        tag_names=settings.tag_names,
        plain_classes=settings.plain_classes,
        locate=lambda text: source.tokenizer.locate(text, None)[1],
    )
    data = read_folder(settings.data, TASKS[name].files, request, say, settings.out)
    task = TASKS[name].settle(data, settings, say)
    if task.labels[1:] and not TASKS[name].labels:
        shown = ", ".join(task.labels[:20]) + (", …" if task.labels[20:] else "")
        say(f"{len(task.labels):,} labels: {shown}")
    return Protocol(replace(task, name=name), data, settings, source.config, say)


def planned_models(
    protocol: Protocol, source: SavedModel, file: DeepSpeedFile, projected: Sets | None = None
) -> list[PlannedModel]:
    """The first model ever trained has the run's own folder, and the others folders inside it."""
    settings, models = protocol.settings, list[PlannedModel]()
    splits = {
        languages: protocol.splits.train_and_dev(languages, projected)
        for languages in dict.fromkeys(trial.trained_on for trial in protocol.trials)
    }
    wanted = list(product(range(settings.seed, settings.seed + settings.seeds), splits))
    first = begun if (begun := begun_in(settings.out)) in wanted else wanted[0]
    lr = settings.lr or protocol.task.usual_rate(protocol.model)
    for seed, languages in wanted:
        name = "+".join(languages) if len(languages) <= 3 else f"{len(languages)}-languages"
        out = settings.out / "others" / f"{name}.seed-{seed}"
        out = settings.out if (seed, languages) == first else out
        trials = [trial for trial in protocol.trials if trial.trained_on == languages]
        train, dev, dropped = splits[languages]
        fewest = 0 if "epochs" in settings.model_fields_set else settings.min_steps
        usual = max(fewest, settings.epochs * steps_per_epoch(train, settings.batch_size))
        if settings.batch_size > max(LARGE_BATCH, examples := sum(map(len, train.values()))):
            raise UserError(
                f"--batch-size {settings.batch_size}: there are only {examples:,} examples"
            )
        steps = settings.steps or usual
        warmup = steps // 10 if settings.warmup is None else settings.warmup
        changed = {"seed": seed, "out": out, "steps": steps, "warmup": warmup, "lr": lr}
        own = settings.model_copy(update=changed)
        job = FinetuneJob(own, protocol.task, train, dev, source, file)
        models.append(PlannedModel(job, trials, dropped))
    return models


def _test(
    model: PlannedModel, tests: dict[Key, list[Item]], session: Session, trained: list[ModelResult]
) -> Stop:
    """Adds the model's scores to `trained`. What an earlier attempt predicted is not done again."""
    cluster, job, scores = session.cluster, model.job, []
    predict, task, folder = _predictor(job, cluster), job.kind, job.settings.out / "model"
    for trial in model.trials:
        key, items = trial.tested_on, tests[trial.tested_on]
        path = _predictions_path(job, key)
        predicted = cluster.by_leader(partial(_kept_predictions, path, items))
        if predicted is None:
            if stop := Stop(*cluster.highest(session.clock.reason_to_stop())):
                return stop
            cluster.say(f"testing on {len(items):,} in {path.stem}")
            predicted = predict(key.language, items, path)
        gold = [item.label for item in items]
        percent, margin, others = task.measure(gold, predicted, key.language)
        counts = dict(task.count_classes(predicted)), dict(task.count_classes(gold))
        scores.append(Score(trial.row, trial.column, percent, *counts, str(path), margin, others))
    choice = cluster.by_leader(lambda: Choice.read(folder))
    train, dev = ({lang: len(items) for lang, items in s.items()} for s in (job.train, job.dev))
    seed = job.settings.seed
    trained.append(ModelResult(str(folder), seed, train, dev, choice, scores, model.dropped))
    return Stop.NO


def _predictions_path(job: FinetuneJob, key: Key) -> Path:
    name = "-to-".join(filter(None, [key.translated_from, key.language]))
    return job.settings.out / PREDICTIONS / f"{name}.jsonl"


def _described(item: Item) -> dict[str, str]:
    return {"id": item.id, "text": item.first, "text_pair": item.second, "label": item.label}


def _kept_predictions(path: Path, items: list[Item]) -> list[str] | None:
    lines = [line for line, _ in read_lines(path)]
    pairs = zip(map(_described, items), lines, strict=False)
    same = len(lines) == len(items) and all(item.items() <= line.items() for item, line in pairs)
    return [line["predicted"] for line in lines] if same else None


def _predictor(job: FinetuneJob, cluster: Cluster) -> Callable[[str, list[Item], Path], list[str]]:
    """Returns a function that labels examples with the job's model, and writes them to a file."""
    out = job.settings.out
    opened = cache(lambda: Inference.open(out / "model", str(cluster.device)))

    def predict(language: str, items: list[Item], path: Path) -> list[str]:
        found = predict_on_all_ranks(job.kind, cluster.together(opened), items, language, cluster)
        records = (
            _described(item) | {"predicted": label, "probability": round(probability, 4)}
            for item, (label, probability) in zip(items, found, strict=True)
        )
        text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        cluster.by_leader(lambda: outputs_of(out).write_text(f"{PREDICTIONS}/{path.name}", text))
        return [label for label, _ in found]

    return predict
