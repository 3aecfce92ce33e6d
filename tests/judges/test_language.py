import pytest

from judges.language import detect_foreign_language, find_language_failure


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("No hay ningún gato en la imagen.", "es"),
        ("**Es gibt keinen Hund** im Bild.", "de"),
        ("Il n'y a pas de chien sur cette photo.", "fr"),
        ("Здесь нет никакой собаки, только кошка.", "ru"),
        ("犬はいません", "ja"),
        ("图中**只有两只狗**:\n\n1. 前面的是 Cavalier King Charles Spaniel", "zh"),
    ],
)
def test_detect_foreign_language_returns_code(text, language):
    assert detect_foreign_language(text) == language


@pytest.mark.parametrize(
    "text",
    [
        "",
        "42.5%",
        "No.",
        "Piñata",
        "It\u2019s red",
        "Zero camels pictured",
        "Black open toe sandals.",
        "Rio de Janeiro, São Paulo",
        "δ ≈ 0.3, λ = 2 μm",
        "| Year | Sales |\n| --- | --- |\n| 2019 | **100** |",
        'It says "Bienvenue à la boulangerie du village".',
        "The sign above the door reads 寿司.",
    ],
)
def test_detect_foreign_language_returns_none_for_english_or_short_text(text):
    assert detect_foreign_language(text) is None


def test_detect_foreign_language_ignores_words_copied_from_context():
    assert detect_foreign_language("Москва") is not None
    assert detect_foreign_language("Москва", context="City, Москва, Казань") is None


def test_find_language_failure_names_language():
    assert "only English" in find_language_failure("Der Hund ist nicht im Bild.").error
    assert "'de'" in find_language_failure("Der Hund ist nicht im Bild.").error
    assert find_language_failure("The dog is not in the image.") is None
