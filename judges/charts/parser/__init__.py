"""The rule-based parser, which turns a response into claims and their checks.

`pipeline` runs the stages:

1. `segmentation` splits the text into sentences and, after tagging, into clauses.
2. `tagging` turns tokens into terms, each with a role and a sense.
3. `resolution` determines what terms refer to, given the question and the preceding text.
4. `extractors` return candidate checks for each clause.
5. `disambiguation` selects among the candidates. No other stage calls the executor.
6. `abstention` withdraws a failing check if a named rule finds that it may be a misparse.
7. `coverage` finds the words that no check consumes, which keep a claim from being supported.
"""
