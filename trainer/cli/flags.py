"""Every command's flags, as `name METAVAR` and its help. One with no METAVAR is a switch.

`pretrain`, `adapt` and `finetune` also have a flag for each of their settings.
"""

COMMANDS = {
    "demo": "the whole way through, offline, on a bundled sample",
    "init": "make a folder to train from: ds_configs/, slurm/, trainer/main.py and a recipe",
    "doctor": "devices, kernels in use, what is missing and how to get it",
    "download": "fetch public corpora and benchmarks",
    "prepare": "turn a corpus into a tokenizer and shards",
    "inspect": "counts, sampling shares and examples of prepared data; or the state of a run",
    "pretrain": "pre-train a model, or resume",
    "adapt": "teach a trained encoder a new language, from sentence pairs",
    "finetune": "train a classifier on labels in one language, and test it in others",
    "translate": "translate labelled examples, lines or documents, with a translation model",
    "predict": "label each line or record of a file, with a fine-tuned model",
    "evaluate": "score a model, or several side by side",
    "embed": "write a vector for each line of a file",
    "mine": "find the translations between two files of text",
    "score": "rate given pairs, by how surely each is a translation",
    "align": "link the words of each pair",
    "export": "write a model for transformers or sentence-transformers",
}
REQUIRED = " (required)"
MODEL = "a run, a checkpoint or a model folder; or another encoder, by folder or hub name"
LAYER = "the block whose output is pooled; 0 is the embeddings (default: the model's)"
OVERWRITE = "replace --out even if this command did not write it"
EXCLUDE = "evaluation sets, or folders of them, whose sentences are removed"
LANG, COLUMNS = "the file's language", "the text column, or two, by name or by number"
READING = {
    "--encoding NAME": "of files that are not in Unicode, such as cp1252 or gbk",
    "--sheet NAME": "of a workbook that has several tables",
}
PROMPT = {
    "--prompt TEXT": "put before each text, as 'query: '; or the name of a model's own prompt"
}
METHOD = "nearest, for mutual nearest neighbours (the default); or softmax, as awesome-align"
PAIRS = {
    "first A": "one side, a sentence a line; or a file of pairs in any form",
    "second [B]": "the other side",
    "--langs L,L": "the languages of A and B, if their names do not say",
}
EXACT = {"--precision P": "bf16, fp16, fp32, or auto for the fastest here (default: fp32)"}
ENCODING = {
    "--model MODEL": MODEL + REQUIRED,
    "--layer N": LAYER,
    "--precision P": "bf16, fp16, fp32, or auto for the fastest here (default: auto)",
    **READING,
    "--overwrite": OVERWRITE,
}

FLAGS: dict[str, dict[str, str]] = {
    "demo": {"--out DIR": "default: runs/sample", "--seed N": "default: 1"},
    "init": {"folder DIR": "nothing that is there already is replaced"},
    "doctor": {},
    "download": {
        "source SOURCE": "paper, wikipedia, xnli, xquad, tatoeba, or an OPUS corpus NAME[@VERSION]",
        "--langs L,L": "OPUS pairs the first with each other (default: the paper's 15)",
        "--out CORPUS": "default: data/corpus",
        "--dry-run": "only show the files and their sizes",
        "--yes": "on a terminal, start without asking",
        "--mirror URL": "fetch https://HOST/PATH from URL/HOST/PATH",
    },
    "prepare": {
        "corpus CORPUS": "a folder, one file, or a YAML list of files",
        "--out DATA": "default: data/shards",
        "--langs L,L": "keep only these languages",
        "--held-out N": "lines of each language or pair (default: 200)",
        "--exclude FILE...": EXCLUDE,
        "--keep RULE,RULE": "rules to turn off: empty, duplicates, identical, ratio, paragraphs, "
        "splits; and checks: doubtful, tokenizer",
        "--max-ratio X": "of a pair's lengths, over its source's usual ratio (default: 3)",
        "--filter-with MODEL": "drop the pairs that this model would `score` under --min-score",
        "--min-score X": "default: fitted to each source",
        "--fresh": "reuse nothing in --out, and learn a new tokenizer",
        "--overwrite": "replace the shards of another corpus in --out",
        "--workers N": "processes (default: one a core)",
        "--vocab-size N": "pieces of a new tokenizer (default: 95000)",
        "--tokenizer NAME_OR_DIR": f"reuse that of prepared data, or of {MODEL}",
        "--extend-vocab N": "add up to N pieces to that tokenizer",
        "--trim-vocab": "drop its pieces that the corpus does not use",
        "--pivot L": "the language that a file's several others are paired with (default: en)",
        **READING,
        "--dry-run": "only show how each file would be read",
    },
    "inspect": {
        "path DATA|RUN": "prepared data, or a run",
        "--alpha X": "show the shares that this --alpha gives",
    },
    "pretrain": {
        "--recipe FILE": "YAML of the settings below, RUN/config.yaml, paper, adapt or adapt-long",
        "--resume RUN": "carry on with a run, with the settings that it had",
        "--dry-run": "check everything, and estimate tokens, memory and time; write nothing",
        "--gpus N": "with --dry-run, estimate for this many GPUs and not for this machine",
        "--gpu-type NAME": "A100, H100 or H200 (default: H100)",
    },
    "adapt": {
        "corpus CORPUS": "sentence pairs: a folder, one file, or a YAML list of files",
        "--model MODEL": MODEL + REQUIRED,
        "--minutes N": "about how long it all may take (default: 15)",
        "--langs L,L": "keep only these languages",
        "--new L,L": "those that the model does not know (default: as measured)",
        "--extend-vocab N": "the most pieces to add for them (default: 16000)",
        "--exclude FILE...": EXCLUDE,
        "--keep RULE,RULE": "turn off rules of `prepare`, such as splits",
        **READING,
    },
    "finetune": {
        "task TASK": "classify, tag, qa, xnli or xqa",
        "--recipe FILE": "YAML that gives any of the settings below, or the shipped `paper`",
    },
    "translate": {
        "file INPUT": "labelled examples, or a text on each line",
        "--translator NAME_OR_DIR": "Marian, NLLB, M2M-100 or T5" + REQUIRED,
        "--source L": "the input's language" + REQUIRED,
        "--target L": "the output's" + REQUIRED,
        "--out OUTPUT": ".tsv, .csv, .jsonl, .json or .txt" + REQUIRED,
        "--documents": "write OUTPUT.<a>-<b>.<a> and .<b>, for `xmlm`",
        "--columns A,B": COLUMNS,
        "--max-rows N": "a sample of the examples, or the first lines",
        "--prompt TEXT": "put before each sentence, for Flan-T5",
        "--beams N": "default: 1",
        "--batch-size N": "default: 32",
        "--overwrite": OVERWRITE,
        **READING,
    },
    "predict": {
        "file FILE": "a table; or on each line a text, or two and a tab",
        "--model MODEL": "a fine-tuning run, or its model folder" + REQUIRED,
        "--lang L": LANG,
        "--columns A,B": COLUMNS,
        "--out FILE": "in place of stdout; .csv and .tsv keep the input's columns",
        **EXACT,
        **READING,
        "--overwrite": OVERWRITE,
    },
    "evaluate": {
        "benchmark BENCHMARK": "retrieval, alignment or search",
        "--model MODEL...": MODEL + REQUIRED,
        "--data PATH...": "pairs or prepared data; gold links; or queries and documents" + REQUIRED,
        "--langs L,L": "those of two files or columns; for search, the queries' and the documents'",
        "--layer N": f"{LAYER}; `all` sweeps them",
        "--max-pairs N": "search among the first N pairs of each language",
        "--method NAME": f"of alignment: {METHOD}",
        "--query-prompt TEXT": "of search: put before each query, in place of the model's own",
        "--document-prompt TEXT": "and before each document",
        "--skip-untrained": "leave out the untrained weights' retrieval, which halves the time",
        **READING,
    },
    "embed": {
        "file FILE": "a sentence a line, or a table",
        "--model MODEL": MODEL + REQUIRED,
        "--out VECTORS.npy": "a row for each line or record" + REQUIRED,
        "--lang L": LANG,
        "--layer N": LAYER,
        **PROMPT,
        "--columns NAME": "the text column, by name or by number",
        **EXACT,
        **READING,
        "--overwrite": OVERWRITE,
    },
    "mine": {
        "first A": "text in one language: a sentence a line, or a table",
        "second B": "text in another",
        "--langs L,L": PAIRS["--langs L,L"],
        "--out PAIRS.tsv": "a score and two sentences a row, the best first" + REQUIRED,
        "--min-score X": "the lowest score to keep (default: fitted to the scores)",
        "--split-sentences": "the lines are paragraphs",
        "--whole-lines": "match the lines as they are, even if they are paragraphs",
        **PROMPT,
        "--keep-vectors": "leave them beside --out, so that another --min-score is quick",
        "--columns A,B": "the text column of both tables, or of each, by name or by number",
        **ENCODING,
    },
    "score": {
        **PAIRS,
        "--out SCORES.tsv": "a score and two sentences for each pair, in order" + REQUIRED,
        "--min-score X": "the threshold to show the pairs around (default: fitted to the scores)",
        **PROMPT,
        **ENCODING,
    },
    "align": {
        **PAIRS,
        "--out LINKS.txt": "a line of links for each pair, as 0-0 1-2" + REQUIRED,
        "--method NAME": METHOD,
        "--picture FILE": "draw one pair's links, as .svg, .png or .pdf",
        "--pair N": "the pair to draw, from 1 (default: 1)",
        **ENCODING,
        "--layer N": "the block whose states are compared (default: the model's)",
    },
    "export": {
        "model MODEL": MODEL,
        "--out DIR": "the folder to write" + REQUIRED,
        "--format NAME": "transformers, or sentence-transformers for a sentence encoder",
        "--lang L": "for a model with language embeddings: fold this one in",
    },
}
