from faithful_core.images import open_image
from judges.charts.deplot.judge import parse_tokens
from judges.charts.deplot.model import MODEL_NAME, generate_tokens
from judges.charts.table import read_table


def test_generate_tokens_reads_real_chart(hub_model, test_data):
    hub_model(MODEL_NAME)
    directory = test_data / "chartqa"
    [tokens] = generate_tokens([open_image(directory / "png/two_col_101342.png")])
    assert parse_tokens(tokens) == read_table((directory / "tables/two_col_101342.csv").read_text())
