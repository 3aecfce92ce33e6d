from tests.fuzz.chart_text import run_fuzzer


def test_chart_parsers_do_not_raise_on_garbled_text():
    run_fuzzer(case_count=600, seed=0)
