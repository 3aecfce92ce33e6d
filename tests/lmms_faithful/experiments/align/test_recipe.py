import pytest

from faithful_core.errors import UserError
from lmms_faithful.experiments.align.recipe import STAGES, AlignmentRecipe
from trainers.recipe_files import list_builtin_files


@pytest.fixture
def read_recipe_text(tmp_path):
    def read_recipe_text(text, **overrides):
        (tmp_path / "custom.yaml").write_text(text)
        return AlignmentRecipe.from_config(str(tmp_path / "custom.yaml"), **overrides)

    return read_recipe_text


@pytest.mark.parametrize("name", list_builtin_files(AlignmentRecipe.builtin_directory))
def test_builtin_recipe_has_all_stages_and_uses_no_llm(name):
    recipe = AlignmentRecipe.from_config(name)
    assert recipe.stages == STAGES
    assert all("learning_rate" in recipe.resolve_training_specs()[stage].flags for stage in STAGES)
    assert (recipe.judge, recipe.corrector, recipe.explanations.teacher) == (None, None, None)


@pytest.mark.parametrize("stages", ["[sft1, dpo]", "sft1,dpo", "SFT-1 + DPO", "[SFT_1, DPO]"])
def test_stages_accept_paper_and_recipe_spellings(read_recipe_text, stages):
    assert read_recipe_text(f"model: m\nstages: {stages}").stages == ("sft1", "dpo")


def test_recipe_extends_builtin_recipe(read_recipe_text):
    recipe = read_recipe_text("extends: smolvlm\nstages: [dpo]")
    assert recipe == AlignmentRecipe.from_config("smolvlm", stages="dpo")
    assert recipe.variants == [("dpo",)]


def test_recipe_model_settings_override_stage_config(read_recipe_text):
    recipe = read_recipe_text("model: m\nseed: 4\ndpo: {config: chart-dpo, beta: 0.5}")
    flags = recipe.resolve_training_specs()["dpo"].flags
    assert (flags["beta"], flags["reference_free"]) == (0.5, True)
    assert (flags["seed"], flags["load_in_4bit"]) == (4, False)
    assert "model_name_or_path" not in flags


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stages: [dpo, sft1]", r"custom\.yaml: `stages`: .*in that order"),
        ("stages: []", "`stages`: name one or more"),
        ("ablations: [[ppo]]", "`ablations`: .*'sft1', 'sft2' or 'dpo'"),
        ("drafts: {chart: 5}", r"`drafts\.chart`: there is no such setting"),
        ("drafts: {charts: 0}", r"`drafts\.charts`: .*greater than 0"),
        ("evaluation: {task: mmmc}", "choose a chart task"),
        ("hallucinated_weight: .inf", "finite"),
        ("sft2: {output_dir: x}", "`sft2`: the command sets `output_dir` itself"),
        ("dpo: {load_in_4bit: true}", "at the top of the recipe"),
        ("dpo: {config: chart-sft}", "chart-sft is a recipe for sft"),
        ("trainer: sft", "belong in a trainer's recipe"),
    ],
)
def test_invalid_recipe_error_names_the_key(read_recipe_text, line, message):
    with pytest.raises(UserError, match=message):
        read_recipe_text(f"model: m\n{line}").resolve_training_specs()


def test_invalid_override_error_names_the_argument(read_recipe_text):
    with pytest.raises(UserError, match=r"^stages: "):
        read_recipe_text("model: m", stages="sft3")
