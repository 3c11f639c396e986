"""The fine-tuning tasks. Each is one file, and one line here."""

from dataclasses import replace
from pathlib import Path

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.formats.text import File
from unicoder.trainer.tasks import classify, qa, search, tag
from unicoder.trainer.tasks.task import MarkingTask, Task

TASKS: dict[str, Task] = {
    "classify": classify.Classify(),
    "tag": tag.Tag(),
    "qa": qa.Answer(),
    "search": search.Search(),
    "xnli": classify.XNLI,
    "xqa": classify.XQA,
}


def task_of(config: ModelConfig) -> Task:
    """Returns a fine-tuned model's task. An imported model gets the first that has its head."""
    if not config.labels:
        raise UserError("this model has no labels; train it with `unicoder finetune`")
    fitting = {name: task for name, task in TASKS.items() if task.head == config.task_head}
    task = fitting.get(config.task) or next(iter(fitting.values()))
    return replace(task, labels=config.labels).of_model(config)


def marking_task(file: File, out: Path) -> MarkingTask | None:
    """Returns the task whose labels mark parts of the texts in this file, if there is one."""
    marking = (task for task in TASKS.values() if isinstance(task, MarkingTask))
    return next((task for task in marking if task.recognises(file, out)), None)
