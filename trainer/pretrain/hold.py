"""`--hold`: a sentence encoder is its own teacher, so that its known languages stay in place."""

from unicoder.trainer.model_files.warm_start import source_config
from unicoder.trainer.settings.pretrain import PretrainSettings

ANCHOR_WEIGHT = 6
SHARES, LOSS_WEIGHTS = {"contrastive": 31.0, "distill-long": 1.0}, {"distill-long": 10.0}
SHORTEST, LONGEST = 32, 512  # tokens in a long text


def with_hold(settings: PretrainSettings) -> PretrainSettings:
    """Expands `--hold` into a teacher, objectives and their weights, where it applies."""
    if not (settings.hold and settings.init_from) or settings.teacher or settings.batch_size < 3:
        return settings
    sentences = source_config(settings.init_from, settings.out).sentences
    if not sentences or settings.objectives != ["contrastive"]:
        return settings
    held: dict[str, object] = {
        "teacher": settings.init_from,
        "objectives": list(SHARES),
        "shares": SHARES | settings.shares,
        "loss_weights": LOSS_WEIGHTS | settings.loss_weights,
    }
    if "sequence_length" not in settings.model_fields_set:
        held["sequence_length"] = min(max(sentences.length, SHORTEST), LONGEST)
    return settings.model_copy(update=held)


def is_own_teacher(settings: PretrainSettings) -> bool:
    teaches_itself = settings.hold and settings.teacher == settings.init_from
    return teaches_itself and "distill-long" in settings.objectives
