import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unicoder
from unicoder.api.init import commented_recipe
from unicoder.api.pretrain import pretrain_settings
from unicoder.errors import UserError
from unicoder.trainer.base.console import duration
from unicoder.trainer.cli.arguments import keywords, parse_command
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.loading import validate
from unicoder.trainer.settings.pretrain import PretrainSettings


@pytest.fixture
def settings(tmp_path, monkeypatch):
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)

    def read(flags="", recipe=None, deepspeed=None, encoding="utf-8"):
        words = flags.split()
        for flag, text in (("--recipe", recipe), ("--deepspeed_config", deepspeed)):
            if text is not None:
                path = tmp_path / flag[2:]
                path.write_text(text if isinstance(text, str) else json.dumps(text), encoding)
                words += [flag, str(path)]
        return pretrain_settings(**keywords(parse_command(words, "pretrain")))[0]

    return read


def test_a_flag_beats_the_json_which_beats_the_recipe_which_beats_the_preset(settings):
    recipe, adam = "model: tiny\nlr: 2e-4\n", {"optimizer": {"params": {"lr": 3e-4}}}
    assert settings("--model tiny --recipe paper").lr == 1e-3
    assert settings(recipe=recipe).lr == 2e-4
    assert settings(recipe=recipe, deepspeed=adam).lr == 3e-4
    assert settings("--lr 4e-4", recipe, adam).lr == 4e-4


def test_a_shipped_recipe_keeps_its_own_batch_size(settings):
    found = settings("--recipe adapt", deepspeed={"train_batch_size": 512})
    assert (found.objectives, found.batch_size) == (["contrastive"], 32)


def test_a_recipes_sentence_layer_gives_way_to_fewer_layers(settings):
    assert settings("--layers 4", recipe="sentence_layer: 8").sentence_layer == 4


def test_an_offload_to_no_device_is_none():
    zero = {
        "stage": 0,
        "offload_optimizer": {"device": "none"},
        "offload_param": {"device": "none"},
    }
    config, notes = DeepSpeedFile.of({"zero_optimization": zero}, "").for_engine("fp32", 1, 1)
    assert (config["zero_optimization"], notes) == ({"stage": 0}, [])


@pytest.mark.parametrize(
    "words",
    ["prepare c --vocab-size 2000000000", "prepare c --workers 99999",
     "prepare c --tokenizer t --extend-vocab 999999999", "pretrain --profile 99999999",
     "pretrain --layers 99999", "finetune xnli --model m --data d --setting ,",
     "translate f --translator t --source en --target fr --out o --beams 99999"],
)  # fmt: skip
def test_an_absurd_value_is_refused_at_once_by_name(cli, words):
    code, _, said = cli(*words.split())
    assert (code, said.startswith(f"error: {words.split()[-2]}")) == (2, True)


def test_a_path_in_a_recipe_may_start_at_home(settings, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    found = settings(recipe="data: ~/data\nout: ~/run")
    assert (found.data, str(found.out)) == ("/home/me/data", "/home/me/run")


def test_the_commented_recipe_changes_nothing(settings):
    assert settings(recipe=commented_recipe()) == settings()


def test_the_recipe_that_init_writes_is_the_default(settings, tmp_path):
    unicoder.init(tmp_path / "new")
    written = settings(recipe=(tmp_path / "new/recipe.yaml").read_text())
    assert written == settings("--recipe fast") == settings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(settings, encoding):
    recipe = "Model: Tiny\r\n\r\nobjectives: [MLM, tlm]\r\ntime-limit: 01:30:00\r\n"
    found = settings("", recipe, '{\r\n"train_batch_size": 64}\r\n', encoding)
    assert (found.hidden, found.objectives, found.time_limit, found.batch_size) == (
        128,
        ["mlm", "tlm"],
        5400,
        64,
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"flags": "--stepz 3"}, "did you mean --steps"),
        ({"flags": "--model papers"}, "did you mean paper"),
        ({"flags": "--lr nan"}, "--lr nan: must be a finite number"),
        ({"flags": "--dropout 1"}, "--dropout 1: must be less than 1"),
        ({"flags": "--time-limit 90"}, "write HH:MM:SS"),
        ({"recipe": "dropuot: 0"}, "recipe: unknown setting dropuot; did you mean dropout"),
        ({"recipe": "steps: many"}, "recipe: steps many: must be a valid integer"),
        ({"recipe": "lr: 1\nlr: 2"}, "line 2: .*lr is given twice"),
        ({"recipe": "precision: bf16"}, "belongs to DeepSpeed's JSON"),
        ({"recipe": "format: 3"}, "upgrade"),
        ({"recipe": "a: " + "[" * 5000}, "nested too deeply"),
        ({"deepspeed": '{\n"a": 1,\n}'}, "line 3: not valid JSON"),
        ({"deepspeed": {"train_batchsize": 1}}, "did you mean train_batch_size"),
        ({"deepspeed": {"optimizer": {"type": "Lamb"}}}, "use Adam or AdamW"),
        ({"flags": "--model FacebookAI/xlm-roberta-base"}, "use --init-from FacebookAI/xlm-rob"),
        ({"flags": "--hang-timeout 1e30"}, "--hang-timeout 1e30: must be less"),
        ({"flags": "--shares mlm=1e308"}, "must be less"),
        ({"deepspeed": {"steps_per_print": 0}}, "steps_per_print must be 1 or more"),
        ({"deepspeed": '{"wandb":' + "[" * 700 + "]" * 700 + "}"}, "nested over 20 deep"),
        (
            {"deepspeed": {"amp": {}, "optimizer": {"type": "Lamb", "params": {"max_coeff": 1}}}},
            "(?s)max_coeff: unknown.*amp: unknown.*Lamb is not supported",
        ),
        ({"deepspeed": {"zero_optimization": {"stage": 4}}}, "must be 0, 1, 2 or 3"),
        ({"deepspeed": {"bf16": {"bf16_master_weights_and_grads": True}}}, "bf16.bf16_master.*out"),
        ({"deepspeed": {"fp16": {"fp16_master_weights_and_grads": True}}}, "fp16.fp16_master.*out"),
        ({"deepspeed": {"zero_optimization": {"compute_grad_norm": False}}}, "compute_grad_norm"),
        ({"deepspeed": {"zero_optimization": {"zero_quantized_weights": True}}}, "not supported"),
        ({"deepspeed": {"zero_optimization": {"overlap_com": True}}}, "did you mean overlap_comm"),
        ({"deepspeed": {"data_types": {"param_dtype": "fp32"}}}, "data_types.param_dtype"),
        ({"deepspeed": {"optimizer": {"params": {"betas": [0.9, 1]}}}}, "betas.1"),
        ({"deepspeed": {"bf16": {"enabled": True}, "fp16": {"enabled": True}}}, "choose one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_named_with_a_remedy(settings, given, message):
    with pytest.raises(UserError, match=message):
        settings(**given)


@given(st.integers(1, 10**7))
def test_a_time_limit_reads_back_as_it_is_written(seconds):
    assert validate(PretrainSettings, {}, {"time_limit": duration(seconds)}).time_limit == seconds


@pytest.mark.parametrize(
    ("recipe", "adam", "decay"),
    [
        (None, {}, 0.1),
        ("paper", {}, 0),
        (None, {"weight_decay": 0}, 0),
        (None, {"adam_w_mode": False}, 0),
    ],
)
def test_our_defaults_decay_the_weights_unless_the_json_decides(tmp_path, recipe, adam, decay):
    (path := tmp_path / "ds.json").write_text(json.dumps({"optimizer": {"params": adam}}))
    assert pretrain_settings(path, recipe)[1].owned.optimizer.params.weight_decay == decay
