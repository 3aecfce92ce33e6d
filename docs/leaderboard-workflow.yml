# Checks the submissions of each pull request, and publishes the site from the main branch.
# Copy it to .github/workflows/ of the repository that holds `submissions/`. See leaderboard.md.
name: leaderboard

on:
  pull_request:  # never pull_request_target: untrusted files must have no access to secrets
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - name: Install lmms-faithful
        env:
          REQUIREMENT: ${{ vars.LMMS_FAITHFUL_REQUIREMENT }}
        run: pip install "${REQUIREMENT:?Set the repository variable LMMS_FAITHFUL_REQUIREMENT}"
      - name: Check the submissions and build the site
        run: lmms-faithful leaderboard submissions --official --output "$RUNNER_TEMP/site"
      - uses: actions/upload-pages-artifact@v3
        with:
          path: ${{ runner.temp }}/site

  publish:
    if: github.event_name == 'push'
    needs: check
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
