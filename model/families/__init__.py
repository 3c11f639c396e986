"""The families of models, by `architecture`. Each is one file and one line here."""

from unicoder.model.families import bert, megatron, modernbert, xlm, xlm_r

FAMILIES = {
    "xlm": xlm.FAMILY,
    "xlm-r": xlm_r.FAMILY,
    "megatron": megatron.FAMILY,
    "bert": bert.FAMILY,
    "modernbert": modernbert.FAMILY,
}
